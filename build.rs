fn main() {
    // They are embedded by a macro, which would not notice a new file.
    println!("cargo::rerun-if-changed=migrations");
}
