//! The rule as tables. Each row is a situation, a request, and the decision in the log's own words.

mod devices;
mod ending;
mod limits;
mod making;
mod queue;
mod replay;
mod scene;
