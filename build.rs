//! Builds LuaJIT so that hooks also fire inside compiled loops, which makes scripts stoppable.

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let flags = std::env::var("CFLAGS").unwrap_or_default();
    #[allow(unsafe_code)]
    // SAFETY: the build script has one thread, so nothing reads the environment meanwhile.
    unsafe {
        std::env::set_var("CFLAGS", format!("{flags} -DLUAJIT_ENABLE_CHECKHOOK"));
    }
    luajit_src::Build::new().build().print_cargo_metadata();
}
