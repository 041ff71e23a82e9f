use std::time::Duration;

use tuner_core::error::Place;
use tuner_core::limits::typical_device;

use super::{Package, scale_with};
use crate::spec::parse_duration;

#[test]
fn expressions_mean_what_they_do_in_c() {
    let package = Package::new();
    for (text, value) in [
        ("1 + 2 * 3", 7),
        ("10 - 3 - 2", 5),
        ("-7 / 2", -3),
        ("-7 % 2", -1),
        ("1 << 2 + 1", 8),
        ("6 & 2 == 2", 0),
        ("1 | 2 ^ 3 & 4", 3),
        ("3 > 2 > 1", 0),
        ("2 < 1 << 2", 1),
        ("1 || 0 && 0", 1),
        ("0 && 1 / 0", 0),
        ("1 ? 2 : 0 ? 3 : 4", 2),
        ("1 ? 0 ? 5 : 6 : 7", 6),
        ("!0 + ~0 - -n", 4),
        ("-(n + 1)", -5),
        ("0xFf + 1_000 + true + false", 1256),
        ("min(n, 3) * max(n, 5) + ceil_div(9, n) + next_pow2(5)", 26),
        ("sm + BLOCK", 218),
        ("KIND == 'b' && 'a' != (KIND)", 1),
        (r#"KIND == \"a\""#, 0),
    ] {
        let plan = package.plan(&scale_with(&format!("let.X = \"{text}\"")));
        let device = typical_device(90);
        let result =
            plan.at(&device, &[4])
                .eval(&plan.space.lets[0].expr, &[128, 1], Place::Kernel);
        assert_eq!(result, Ok(value), "{text}");
    }
}

#[test]
fn durations() {
    for (text, millis) in [
        ("500ms", 500),
        ("1.5s", 1500),
        ("2m", 120_000),
        ("1h", 3_600_000),
        ("1m30s", 90_000),
        (" 1m 30 s ", 90_000),
        ("12", 12_000),
        ("0", 0),
    ] {
        assert_eq!(parse_duration(text).unwrap(), Duration::from_millis(millis));
    }
    for text in [
        "", "s", "-1s", "1m30", "1,5s", "1e9s", "5 days", "nan", "9000h", "٣s",
    ] {
        let error = parse_duration(text).unwrap_err().to_string();
        assert!(error.contains(text), "{text}");
    }
}
