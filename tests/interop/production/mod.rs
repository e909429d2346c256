//! The package, and every command of docs/production.md.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use tempfile::TempDir;
use tidelock::config::{Config, Setting};

use crate::peer::{free_address, program};
use crate::process::documented;

const PAGE: &str = include_str!("../../../docs/production.md");
const ALERTS: &str = include_str!("../../../packaging/alerts.yml");

/// What is checked once the page's commands have run.
const AFTERWARDS: &str = r#"
systemd-analyze verify ./tidelock.service > verdict 2>&1
if grep tidelock verdict; then exit 1; fi
systemd-analyze security --offline=true --threshold=20 ./tidelock.service | tail -1
curl -fsS localhost:9121/metrics > metrics
systemctl stop
if ((EUID == 0)); then
  stat -c '%a %u %n' /etc/tidelock /etc/tidelock/tidelock.conf
# 2750 0
# 640 0
  package_tool --purge tidelock
  test ! -e "$ROOT/usr/bin/tidelock"
fi
test -s /var/lib/tidelock/data/dump.rdb
"#;

#[test]
fn the_package_installs_and_every_command_of_the_page_works() {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let root = folder.path().join("root").display().to_string();
    let blocks = PAGE.split("```").skip(1).step_by(2).map(|it| it.strip_prefix("sh\n").unwrap());
    let mut commands = documented("tls.md", "openssl req") + &String::from_iter(blocks);
    if rustix::process::geteuid().is_root() {
        commands += AFTERWARDS;
    } else {
        commands += &AFTERWARDS.replace("\n# ", "\n#");
    }
    let build = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/build-deb.sh");
    for (from, to) in [
        ("6380", free_address().port().to_string()),
        ("9121", free_address().port().to_string()),
        ("/etc/", format!("{root}/etc/")),
        ("/var/", format!("{root}/var/")),
        ("redis-cli", program("redis", "redis-cli").display().to_string()),
        ("curl", "curl --noproxy localhost".into()),
        ("packaging/build-deb.sh", format!("'{build}' '{}'", env!("CARGO_BIN_EXE_tidelock"))),
    ] {
        commands = commands.replace(from, &to);
    }
    let output = Command::new("bash")
        .args(["-c", &format!("exec 2>&1\n{}{commands}", include_str!("machine.sh"))])
        .env("ROOT", &root)
        .current_dir(&folder)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{said}");
    // A comment shows how a line of the output starts.
    let mut lines = said.lines();
    for shown in commands.lines().filter_map(|line| line.strip_prefix("# ")) {
        let start = shown.trim_end_matches("...");
        assert!(lines.any(|line| line.starts_with(start)), "no {shown:?} in its place in:\n{said}");
    }

    let metrics = fs::read_to_string(folder.path().join("metrics")).unwrap();
    let manual = include_str!("../../../docs/monitoring.md");
    let words = ALERTS.split(|letter: char| letter != '_' && !letter.is_alphanumeric());
    for name in words.filter_map(|word| word.strip_prefix("tidelock_")) {
        // A healthy server outside a group has no such series.
        let is_absent =
            ["not_ready", "group_", "primary_", "script_"].map(|it| name.starts_with(it));
        let is_known = match is_absent.contains(&true) {
            true => ['`', '{'].iter().any(|end| manual.contains(&format!("`{name}{end}"))),
            false => {
                [' ', '{'].iter().any(|end| metrics.contains(&format!("\ntidelock_{name}{end}")))
            }
        };
        assert!(is_known, "an alert names {name}");
    }
}

#[test]
fn the_page_explains_every_alert() {
    for alert in ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(PAGE.contains(&format!("`{alert}`")), "{alert}");
    }
}

#[test]
fn the_comments_in_the_packaged_settings_are_valid_and_show_the_defaults() {
    let mut checked = 0;
    for paragraph in include_str!("../../../packaging/tidelock.conf").split("\n\n") {
        for line in paragraph.lines().filter_map(|line| line.strip_prefix("# ")) {
            let (name, value) = line.split_once(' ').unwrap_or_default();
            let setting = Setting::find(name.as_bytes()).filter(|it| it.name() == name);
            let Some(setting) = setting else { continue };
            let mut config = Config::default();
            config.set(name, value).unwrap();
            let is_default = setting.get(&config) == setting.get(&Config::default());
            assert_ne!(is_default, paragraph.contains("For example:"), "{line}");
            checked += 1;
        }
    }
    assert!(checked > 20);
}
