//! Builds LuaJIT for running other people's scripts.

/// Hooks also fire inside compiled loops, which makes scripts stoppable, and the foreign function
/// interface is left out altogether.
const FLAGS: &str = "-DLUAJIT_ENABLE_CHECKHOOK -DLUAJIT_DISABLE_FFI";

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let flags = std::env::var("CFLAGS").unwrap_or_default();
    #[allow(unsafe_code)]
    // SAFETY: the build script has one thread, so nothing reads the environment meanwhile.
    unsafe {
        std::env::set_var("CFLAGS", format!("{flags} {FLAGS}"));
    }
    luajit_src::Build::new().build().print_cargo_metadata();
}
