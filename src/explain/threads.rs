//! The command's threads, by the ids that they have on the host.

use sandbox_sys::procfs::{Status, processes};

use crate::text::plain;

/// The name that `thread` gave itself, as inert text.
pub fn name_of(thread: i32) -> Option<String> {
    let name = std::fs::read(format!("/proc/{thread}/comm")).ok()?;
    Some(plain(name.trim_ascii_end()))
}

/// The one of `threads` that has this `id` in the pid namespace of `caller`.
pub fn known_as(caller: i32, id: i32, threads: impl IntoIterator<Item = i32>) -> Option<i32> {
    let depth = numbers(caller, "NSpid").len().checked_sub(1)?;
    threads.into_iter().find(|&thread| numbers(thread, "NSpid").get(depth) == Some(&id))
}

/// The threads and the children of the process that `thread` belongs to.
pub fn offspring(thread: i32) -> Vec<i32> {
    let process = Status::of(thread).and_then(|it| it.process()).ok();
    let mut found = Vec::new();
    for task in std::fs::read_dir(format!("/proc/{thread}/task")).into_iter().flatten().flatten() {
        found.extend(task.file_name().to_string_lossy().parse::<i32>());
    }
    let others = processes().unwrap_or_default().into_iter();
    found.extend(others.filter(|other| process == Some(other.parent)).map(|child| child.pid));
    found
}

/// One line of the thread's status.
pub fn numbers(thread: i32, key: &str) -> Vec<i32> {
    let Ok(status) = Status::of(thread) else { return Vec::new() };
    let line = status.text(key).unwrap_or_default();
    line.split_whitespace().filter_map(|number| number.parse().ok()).collect()
}
