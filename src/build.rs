//! The build script.

fn main() {
    // Debian names ODBC drivers without their folder, which only its own driver manager knows.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-rpath,/usr/$LIB/odbc");
    }
    println!("cargo::rerun-if-changed=src/build.rs");
}
