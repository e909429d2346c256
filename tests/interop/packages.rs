//! The wheel and the npm package, built and then installed outside the checkout, and the manual's
//! pages that use them.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::clients::{installed, sources};
use crate::peer::program;
use crate::process::{Process, documented};
use crate::support::free_address;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// A shell in `folder`, which finds the programs that were installed there before any others.
fn shell(folder: &Path, commands: &str) -> Command {
    let (redis_cli, tools) = (program("redis", "redis-cli"), installed("packages"));
    let path = [&folder.join("venv/bin"), redis_cli.parent().unwrap(), &tools.join("bin")];
    let path = path.map(|folder| folder.to_str().unwrap()).join(":");
    let mut shell = Command::new("bash");
    shell.args(["-ec", &format!("exec 2>&1; PATH='{path}':$PATH; {commands}")]).current_dir(folder);
    shell.env("CHECKOUT", CHECKOUT).env("BINARY", env!("CARGO_BIN_EXE_tidelock"));
    shell.env("TOOLS", tools).env("TESTS", sources("packages"));
    shell
}

#[track_caller]
fn run(folder: &Path, commands: &str) {
    let output = shell(folder, commands).output().unwrap();
    assert!(output.status.success(), "{commands}\n{}", String::from_utf8_lossy(&output.stdout));
}

/// Saves the example that both the manual and the package's own README show.
fn save_example(path: &Path, package: &str, part: &str) {
    let example = documented("testing.md", part);
    assert_eq!(example, documented(&format!("../packaging/{package}/README.md"), part));
    fs::write(path, example).unwrap();
}

#[test]
fn the_wheel_installs_and_takes_the_manuals_script_from_failing_test_to_fix() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    save_example(&folder.join("test_example.py"), "python", "def test_a_session_expires");
    // The new environment borrows pytest and redis-py, so that nothing is downloaded.
    run(
        folder,
        r#""$CHECKOUT/packaging/build-wheel.sh" "$BINARY"
        python3 -m venv --without-pip venv
        pip --python venv/bin/python install --quiet --no-index ./tidelock-*-manylinux_*.whl
        echo "$TOOLS"/lib/python3*/site-packages > "$(echo venv/lib/*/site-packages)/tools.pth"
        cp "$TESTS/test_wheel.py" .
        hash -r
        python -m pytest -q -W error test_wheel.py test_example.py
        python -m mypy --strict test_wheel.py"#,
    );
    follow_page(folder, include_str!("../../docs/fix-a-script.md"));
}

#[test]
fn the_npm_package_installs_and_works() {
    let home = TempDir::new().unwrap();
    // Node.js finds ioredis in the folder above the project.
    symlink(installed("node").join("node_modules"), home.path().join("node_modules")).unwrap();
    let project = home.path().join("project");
    fs::create_dir(&project).unwrap();
    save_example(&project.join("example.test.mjs"), "npm", "a session expires");
    run(
        &project,
        r#""$CHECKOUT/packaging/build-npm.sh" "$BINARY"
        echo '{}' > package.json
        npm install --offline --no-audit --cache cache --save-dev ./tidelock-*.tgz
        cp "$TESTS/package.test.mjs" .
        node --test --test-timeout=300000 ./*.test.mjs
        "$TOOLS/node_modules/.bin/tsc" --noEmit --strict --allowJs --checkJs --module nodenext \
          --typeRoots "$TOOLS/node_modules/@types" --types node ./*.test.mjs"#,
    );
}

/// Goes through a page's code blocks. One after "`NAME`:" is saved as that file, and a `diff` is
/// applied to it. In a `console` block the commands are run.
fn follow_page(folder: &Path, page: &str) {
    let (address, mut server) = (free_address(), None);
    let page = page.replace("6400", &address.port().to_string());
    for [before, block] in Vec::from_iter(page.split("```")).as_chunks::<2>().0 {
        let name = before.trim_end().strip_suffix("`:").and_then(|text| text.rsplit('`').next());
        match (block.split_once('\n').unwrap(), name.map(|name| folder.join(name))) {
            (("console", session), _) => {
                let session = format!("\n{session}");
                session.split("\n$ ").skip(1).for_each(|step| check_step(folder, step));
            }
            (("sh", command), _) => {
                server =
                    Some(Process::start(&mut shell(folder, &format!("exec {command}")), address));
            }
            (("diff", change), Some(file)) => {
                let side = |sign| {
                    let lines = change.lines().filter_map(|line| line.strip_prefix([sign, ' ']));
                    Vec::from_iter(lines).join("\n")
                };
                let text = fs::read_to_string(&file).unwrap();
                assert!(text.contains(&side('-')), "{change}");
                fs::write(file, text.replace(&side('-'), &side('+'))).unwrap();
            }
            ((_, text), Some(file)) => {
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(file, text).unwrap();
            }
            _ => panic!("nothing checks this block: {block}"),
        }
    }
    assert!(server.is_some());
}

/// A command and the lines after it. Those at the debugger's prompt are typed. The others must be
/// printed, in order, where `...` stands for anything.
fn check_step(folder: &Path, step: &str) {
    let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
    let (mut typed, mut expected) = (String::new(), Vec::new());
    for line in shown.lines() {
        match line.strip_prefix("lua debugger> ") {
            Some(input) => typed.extend([input, "\n"]),
            None => expected.extend(line.split("...").map(str::trim)),
        }
    }
    // As on a terminal, redis-cli numbers the items of a reply.
    let programs = r#"pytest() { python -m pytest "$@"; }
        redis-cli() { command redis-cli --no-raw "$@"; }"#;
    let mut shell = shell(folder, &format!("{programs}; {command}"));
    let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
    let printed = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(!expected.is_empty(), "the page shows no output of {command}");
    expected.into_iter().fold(&printed[..], |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("{command}: no {part:?} in:\n{printed}")).1
    });
}
