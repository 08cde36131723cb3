//! Devices that fail, the memory budget, and `provision`.
