//! INFO about the process, and its place among other servers.

use crate::config::{Config, Supervised};
use crate::executor::gauges::SAMPLE_PERIOD;
use crate::executor::process;
use crate::executor::unit::Unit;
use crate::info::Info;
use crate::script::REDIS_VERSION;

pub fn server(Unit { state, .. }: &Unit<'_>, info: &mut Info) {
    let uptime = state.shared.clock.since(state.started).as_secs();
    info.field("redis_version", REDIS_VERSION);
    info.field("tidelock_version", env!("CARGO_PKG_VERSION"));
    info.field("redis_mode", "standalone");
    info.field("os", format_args!("{} {}", std::env::consts::OS, std::env::consts::ARCH));
    info.field("arch_bits", usize::BITS);
    info.field("multiplexing_api", if cfg!(target_os = "linux") { "epoll" } else { "kqueue" });
    info.field("process_id", std::process::id());
    let supervisor = match state.config.supervisor() {
        Some(Supervised::Upstart) => "upstart",
        Some(_) => "systemd",
        None => "no",
    };
    info.field("process_supervised", supervisor);
    info.field("run_id", &state.run_id);
    info.field("tcp_port", state.config.tcp_port());
    if let Some(end) = state.shared.tls.contexts().expires_at {
        let now = state.shared.clock.now_millis() / 1000;
        info.field("tls_cert_expires_in_seconds", end as i64 - now);
    }
    info.field("server_time_usec", state.timer.unit_time() / 1000);
    info.field("uptime_in_seconds", uptime);
    info.field("uptime_in_days", uptime / 86400);
    info.field("hz", 1000 / SAMPLE_PERIOD.as_millis());
    info.field("executable", process::executable().display());
    info.field("config_file", state.config.file.clone().unwrap_or_default().display());
    info.field("io_threads_active", u8::from(state.config.io_threads > 1));
    if !state.config.availability_zone.is_empty() {
        info.field("availability_zone", &state.config.availability_zone);
    }
    listeners(&state.config, info);
}

/// Each kind of listener has the number that Redis gives it.
fn listeners(config: &Config, info: &mut Info) {
    let addresses: String = config.bind.iter().map(|address| format!(",bind={address}")).collect();
    if config.port != 0 {
        info.field("listener0", format_args!("name=tcp{addresses},port={}", config.port));
    }
    if let Some(path) = &config.unixsocket {
        info.field("listener1", format_args!("name=unix,bind={}", path.display()));
    }
    if config.tls.port != 0 {
        info.field("listener2", format_args!("name=tls{addresses},port={}", config.tls.port));
    }
}

pub fn cpu(_: &Unit<'_>, info: &mut Info) {
    if let Some((user, system)) = process::cpu_seconds() {
        info.field("used_cpu_sys", format_args!("{system:.6}"));
        info.field("used_cpu_user", format_args!("{user:.6}"));
    }
}

pub fn replication(Unit { state, .. }: &Unit<'_>, info: &mut Info) {
    state.replication.info(&state.config, !state.durability.refuses_writes(&state.config), info);
}

pub fn group(Unit { state, .. }: &Unit<'_>, info: &mut Info) {
    info.field("group_enabled", u8::from(state.config.is_in_group()));
    state.replication.group().inspect(|group| group.inspect(|node| node.info(info)));
}
