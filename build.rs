//! Builds LuaJIT for running scripts that were written for Redis.

use std::path::PathBuf;
use std::{env, fs};

/// Hooks also fire inside compiled loops, which makes scripts stoppable, and the foreign function
/// interface is left out altogether.
const FLAGS: &str = "-DLUAJIT_ENABLE_CHECKHOOK -DLUAJIT_DISABLE_FFI";

/// Changes that no wrapper can make. For each file: a text that occurs once, and what replaces it.
const PATCHES: &[(&str, &[(&str, &str)])] = &[
    // Lua 5.1 reports `ARGV[1] + 1` as arithmetic on "field '?'".
    (
        "lj_debug.c",
        &[(
            "      case BC_UGET:\n",
            "case BC_TGETV: case BC_TGETB: *name = \"?\"; return \"field\";\ncase BC_UGET:\n",
        )],
    ),
    // `assert(false, nil)` has the default message.
    (
        "lib_base.c",
        &[("if (L->top == L->base+1)\n", "if (L->top == L->base+1 || tvisnil(L->base+1))\n")],
    ),
    // C prints a null pointer, which `cjson.null` is, as "(nil)".
    (
        "lj_strfmt.c",
        &[(
            "*p++ = 'N'; *p++ = 'U'; *p++ = 'L'; *p++ = 'L';",
            "*p++ = '('; *p++ = 'n'; *p++ = 'i'; *p++ = 'l'; *p++ = ')';",
        )],
    ),
    // The live heap is tiny, so left alone the collector would start over every few hundred runs,
    // and rebuild the table of strings each time.
    (
        "lj_gc.c",
        &[
            ("g->gc.pause;\n      g->vmstate", "g->gc.pause + (256 << 10);\ng->vmstate"),
            ("g->str.mask > LJ_MIN_STRTAB*2-1", "g->str.mask > 8191"),
        ],
    ),
    (
        "lj_strfmt_num.c",
        &[
            // C prints the sign of a NaN.
            (
                "('a' << 8) | 'n';\n",
                "('a' << 8) | 'n';\nif ((t.u32.hi & 0x80000000)) prefix = '-'; else\n",
            ),
            // Scripts build keys from whole numbers all the time, so those take a short cut.
            (
                "  t.n = n;\n  if (LJ_UNLIKELY((t.u32.hi << 1) >= 0xffe00000)) {\n",
                "t.n = n;
                if (sf == STRFMT_G14 && n >= 1 && n < 1e14 && n == (lua_Number)(int64_t)n) {
                  char digits[14], *first = digits + 14;
                  uint64_t rest = (uint64_t)(int64_t)n;
                  do { *--first = (char)('0' + rest % 10); } while (rest /= 10);
                  if (!p) p = lj_buf_more(sb, 14);
                  while (first < digits + 14) *p++ = *first++;
                  return p;
                }
                if (LJ_UNLIKELY((t.u32.hi << 1) >= 0xffe00000)) {\n",
            ),
        ],
    ),
];

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let flags = env::var("CFLAGS").unwrap_or_default();
    #[allow(unsafe_code)]
    // SAFETY: the build script has one thread, so nothing reads the environment meanwhile.
    unsafe {
        env::set_var("CFLAGS", format!("{flags} {FLAGS}"));
    }
    let luajit = luajit_src::Build::new().build();
    compile_patched_files();
    luajit.print_cargo_metadata();
}

/// Their library is linked first, so the linker never takes the originals from LuaJIT's.
fn compile_patched_files() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let sources = out.join("luajit-build/src");
    let mut build = cc::Build::new();
    for (file, changes) in PATCHES {
        let mut text = fs::read_to_string(sources.join(file)).expect("LuaJIT's source is there");
        for (old, new) in *changes {
            assert_eq!(text.matches(old).count(), 1, "the patch for {file} no longer fits");
            text = text.replace(old, new);
        }
        let patched = out.join(format!("patched_{file}"));
        fs::write(&patched, text).expect("OUT_DIR is writable");
        build.file(patched);
    }
    build.include(sources).opt_level(2).warnings(false).compile("luajit_patches");
}
