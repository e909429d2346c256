//! Connections that hear keyspace notifications or invalidations.

use tidelock::resp::Frame;

use super::{Client, Expect, show};

/// Turns these events on, and subscribes to all channels in RESP3.
pub fn listen(mut client: Client, letters: &str) -> Client {
    client.call(&["CONFIG", "SET", "notify-keyspace-events", letters]).assert_ok();
    client.run("HELLO 3");
    client.run("PSUBSCRIBE *");
    client
}

/// Turns tracking on in RESP3, with these options.
pub fn track(mut client: Client, options: &str) -> Client {
    client.run("HELLO 3");
    client.run(&format!("CLIENT TRACKING ON {options}")).assert_ok();
    client
}

/// The parts of each push that has come since the last reply.
pub fn pushes(client: &mut Client) -> Vec<Vec<Frame>> {
    client.send(&["PING"]);
    let parts = |frame| if let Frame::Push(parts) = frame { Some(parts) } else { None };
    std::iter::repeat_with(|| client.read()).map_while(parts).collect()
}

/// What has come on the `__keyevent` channels: `set a, del b`.
pub fn events(listener: &mut Client) -> String {
    let describe = |parts: Vec<Frame>| {
        format!("{} {}", parts[2].text().split_once(':').unwrap().1, parts[3].text())
    };
    Vec::from_iter(pushes(listener).into_iter().map(describe)).join(", ")
}

/// The invalidations that have come, as `["a", "b"] nil`.
pub fn invalidations(client: &mut Client) -> String {
    Vec::from_iter(pushes(client).iter().map(|parts| show(&parts[1]))).join(" ")
}
