//! How much memory the process could have.

use std::fs;
use std::path::Path;
use std::process::Command;

/// The limit of its cgroup or the machine's memory, whichever is less.
pub fn available_bytes() -> Option<usize> {
    let read = |path: &Path| fs::read_to_string(path).ok();
    let machine = installed(&read).or_else(installed_by_sysctl);
    machine.into_iter().chain(cgroup_limit(&read)).min()
}

type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;

fn installed(read: Read) -> Option<usize> {
    let text = read(Path::new("/proc/meminfo"))?;
    let total = text
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:"))?;
    let kib: usize = total.split_whitespace().next()?.parse().ok()?;
    Some(kib.saturating_mul(1024))
}

/// macOS and the BSDs have no `/proc`.
fn installed_by_sysctl() -> Option<usize> {
    ["hw.memsize", "hw.physmem"].into_iter().find_map(|name| {
        let output = Command::new("sysctl").args(["-n", name]).output().ok()?;
        str::from_utf8(&output.stdout).ok()?.trim().parse().ok()
    })
}

/// The least limit of the cgroup and those above it, in either version of cgroups.
fn cgroup_limit(read: Read) -> Option<usize> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let files = Path::new(group)
            .ancestors()
            .map(|group| Path::new(root).join(group).join(file));
        files
            .filter_map(|path| read(&path)?.trim().parse::<usize>().ok())
            .min()
    };
    read(Path::new("/proc/self/cgroup"))?
        .lines()
        .filter_map(limit_of)
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(files: &[(&str, &str)]) -> Option<usize> {
        cgroup_limit(&|path| {
            let file = files.iter().find(|(name, _)| Path::new(name) == path);
            file.map(|(_, text)| (*text).to_owned())
        })
    }

    #[test]
    fn the_least_limit_on_the_way_to_the_root_counts() {
        let service = [
            ("/proc/self/cgroup", "0::/a/b/c\n"),
            ("/sys/fs/cgroup/a/b/c/memory.max", "max\n"),
            ("/sys/fs/cgroup/a/b/memory.max", "3000\n"),
            ("/sys/fs/cgroup/a/memory.max", "2000\n"),
        ];
        assert_eq!(limit(&service), Some(2000));
        assert_eq!(limit(&service[..2]), None);
        // A container sees its own cgroup as the root, whatever its path is said to be.
        let version_1 = [
            (
                "/proc/self/cgroup",
                "5:cpu,cpuacct:/x\n4:memory:/docker/x\n",
            ),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
        ];
        assert_eq!(limit(&version_1), Some(1000));
    }
}
