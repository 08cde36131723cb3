use std::env;

fn main() {
    // They are embedded by a macro, which would not notice a new file.
    println!("cargo::rerun-if-changed=migrations");

    // Linux's loader relocates a position-independent binary whole at each start, which is about a tenth of
    // a claim's time, and grows with code that a claim never runs. See docs/performance.md.
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux");
    let is_gnu = env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu");
    let is_static = env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|all| all.contains("crt-static"));
    if is_linux && is_gnu && !is_static {
        println!("cargo::rustc-link-arg-bin=simbroker=-no-pie");
    }
}
