//! Figures in words, to three significant digits.

fn rounded(value: f64) -> String {
    let decimals = match value {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

pub fn rate(per_second: f64) -> String {
    match per_second {
        ..999.5 => rounded(per_second),
        ..999_500.0 => rounded(per_second / 1e3) + "k",
        _ => rounded(per_second / 1e6) + "M",
    }
}

pub fn time(seconds: f64) -> String {
    match seconds {
        ..999.5e-6 => rounded(seconds * 1e6) + " µs",
        ..999.5e-3 => rounded(seconds * 1e3) + " ms",
        _ => rounded(seconds) + " s",
    }
}

pub fn memory(bytes: f64) -> String {
    rounded(bytes / 1e6) + " MB"
}
