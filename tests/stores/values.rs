//! The stored format.

use proptest::prelude::*;
use tickgate::AcquireError;

use crate::World;
use crate::common::{limit, ms, secs, seeded};

const SAMPLE: &str = include_str!("samples/format-1.state");
const LIMIT: &str = "3/s burst 5 and 10/h";

/// The checksum as the guide describes it.
fn seal(body: &str) -> String {
    let step = |sum: u64, byte: u8| (sum ^ u64::from(byte)).wrapping_mul(1_099_511_628_211);
    format!("{body}sum {:016x}\n", body.bytes().fold(14_695_981_039_346_656_037, step))
}

#[test]
fn the_sample_of_format_1_opens_whole() {
    let world = World::new();
    world.set_value(SAMPLE.as_bytes());
    world.clock.advance(secs(1));
    let status = world.shared().status().unwrap().unwrap();
    assert_eq!((status.limit, status.waiting, status.paused_for), (limit(LIMIT), 1, Some(secs(9))));
    // Seven are spent, and the waiter in the sample never comes back for its two.
    let rig = world.join(LIMIT);
    rig.clock.advance(secs(60));
    assert_eq!(rig.drain(), 3);
    assert_eq!(rig.limiter.wait_time(4), Ok(secs(3539)));
    assert_eq!(rig.limiter.wait_time(5), Ok(secs(3540)));
}

#[test]
fn this_release_writes_format_1() {
    let world = World::new();
    let rig = world.join(LIMIT);
    rig.limiter.try_acquire_n(4).unwrap();
    rig.go_to(secs(1));
    rig.limiter.try_acquire_n(3).unwrap();
    rig.limiter.pause_for(secs(9));
    let _held = rig.limiter.reserve(2).unwrap();
    let written = String::from_utf8(world.value()).unwrap();
    // A turn begins with a random owner and a serial number, which the checksum covers too.
    let stable = |text: &str| -> Vec<String> {
        let lines = text.lines().filter(|line| !line.starts_with("sum "));
        lines
            .map(|line| {
                if line.starts_with("turn ") { line.splitn(4, ' ').last().unwrap() } else { line }
                    .into()
            })
            .collect()
    };
    assert_eq!(stable(&written), stable(SAMPLE), "{written}");
}

#[test]
fn a_damaged_foreign_or_newer_value_is_named_and_never_overwritten() {
    let body = &SAMPLE[..SAMPLE.find("sum ").unwrap()];
    for (value, named) in [
        (String::new(), "was not written by tickgate"),
        ("42".into(), "was not written by tickgate"),
        (SAMPLE.replace("state 1", "state 2"), "has format 2"),
        (SAMPLE.replace(":4", ":1"), "is damaged"),
        (SAMPLE[..SAMPLE.len() / 2].into(), "is damaged"),
        (SAMPLE.replace('\n', "\r\n"), "is damaged"),
        (seal(&format!("{body}turn 1 1 6 0 0\n")), "is damaged"),
        (seal(&format!("{body}more\n")), "is damaged"),
    ] {
        let world = World::new();
        world.set_value(value.as_bytes());
        let rig = world.join(LIMIT);
        let Err(AcquireError::Store(error)) = rig.limiter.acquire() else { panic!("{value}") };
        let message = error.to_string();
        assert!(error.is_lasting() && message.contains(named), "{message}");
        assert!(message.contains("\"api\" in memory"), "{message}");
        rig.limiter.pause_for(secs(1));
        drop(rig);
        assert_eq!(world.value(), value.as_bytes());
    }
}

#[test]
fn a_value_stays_small_whatever_is_taken_or_queued() {
    let world = World::new();
    let rig = world.join("3000/day strict");
    for _ in 0..3000 {
        rig.clock.advance(ms(700));
        rig.limiter.try_acquire().unwrap();
    }
    let held: Vec<_> = (0..300).map(|_| rig.limiter.reserve(1).unwrap()).collect();
    assert!(world.value().len() < 50_000, "{} bytes", world.value().len());
    assert_eq!(world.shared().status().unwrap().unwrap().waiting, 256);
    assert!(held[299].delay() > secs(80_000) && held[299].delay() < secs(86_400));
}

proptest! {
    #![proptest_config(seeded(1500))]

    /// The checksum is made good, so that the changes reach the parser and the sums behind it.
    #[test]
    fn no_stored_value_causes_a_panic_or_is_overwritten_when_refused(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![
            "[0-9]{1,20}", "[0-9]{38}", "[ -~]{0,3}", "0", "18446744073709551615", "[0-9]{1,9}:[0-9]{1,20}",
        ]), 1..4),
    ) {
        let body = &SAMPLE[..SAMPLE.find("sum ").unwrap()];
        let mut words: Vec<String> = body.split_inclusive([' ', '\n']).map(String::from).collect();
        for (place, word) in edits {
            let old = place.get_mut(&mut words);
            *old = format!("{word}{}", &old[old.len() - 1..]);
        }
        let (world, value) = (World::new(), seal(&words.concat()));
        world.set_value(value.as_bytes());
        let readable = world.shared().status().is_ok();
        let rig = world.join(LIMIT);
        let refused = rig.limiter.reserve(1).map(|held| held.delay()).is_err();
        rig.limiter.refill(1);
        drop(rig);
        prop_assert!(readable || refused);
        prop_assert!(!refused || world.value() == value.as_bytes());
    }
}
