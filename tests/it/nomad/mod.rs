//! The job files in docs/nomad, on a real Nomad server with three clients. `.ci/nomad` runs this.

mod cluster;
mod jobs;
