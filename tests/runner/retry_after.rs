//! `Retry-After` and its relatives.

use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use tickgate::JobError::{Fatal, Throttled, Transient};
use tickgate::retry_after::{check, parse};
use tickgate::{JobError, Limit, Runner};
use ureq::http::{Response, StatusCode};

use crate::common::servers::{Nginx, agent};
use crate::common::{ms, secs, seeded};

const NOW: u64 = 1_800_000_000;
const DATE: &str = "Fri, 15 Jan 2027 08:00:00 GMT";

fn verdict(status: u16, headers: &[(&str, &str)]) -> Result<(), JobError<StatusCode>> {
    let reply = Response::builder().status(status).header("Date", DATE);
    let reply = headers.iter().fold(reply, |reply, (name, value)| reply.header(*name, *value));
    let reply = reply.body(()).unwrap();
    check(reply.status(), reply.headers())
}

#[test]
fn reads_seconds_and_every_form_of_date() {
    for (value, expected) in [
        ("120", secs(120)),
        ("0.503", ms(503)),
        ("2.0", secs(2)),
        (" 7 ", secs(7)),
        ("9999999999", secs(9_999_999_999)),
        ("99999999999999999999999", Duration::MAX),
        ("Fri, 15 Jan 2027 08:00:30 GMT", secs(30)),
        ("Friday, 15-Jan-27 08:00:30 GMT", secs(30)),
        ("Fri Jan 15 08:00:30 2027", secs(30)),
        ("Fri, 15 Jan 2027 08:00:30 UTC", secs(30)),
        ("Fri, 15 Jan 2027 09:00:30 +0100", secs(30)),
        ("Mon, 15 Jan 2027 08:00:30 GMT", secs(30)),
        ("2027-01-15T08:00:30Z", secs(30)),
        ("Sun, 06 Nov 1994 08:49:37 GMT", secs(0)),
    ] {
        assert_eq!(parse(value, UNIX_EPOCH + secs(NOW)), Some(expected), "{value}");
    }
}

#[test]
fn nonsense_is_no_value() {
    for value in ["", "soon", "-1", "+1", "NaN", "inf", "1e3", "1.2.3", "."] {
        assert_eq!(parse(value, UNIX_EPOCH), None, "{value}");
    }
    assert_eq!(verdict(429, &[("Retry-After", "soon")]), Err(Throttled(None)));
}

#[test]
fn statuses_are_sorted_by_what_another_try_could_do() {
    for status in [200, 204, 301, 304] {
        assert_eq!(verdict(status, &[]), Ok(()));
    }
    for status in [408, 425, 500, 502, 503, 504] {
        assert_eq!(verdict(status, &[]), Err(Transient(status.try_into().unwrap())));
    }
    for status in [400, 401, 403, 404, 501, 505] {
        assert_eq!(verdict(status, &[]), Err(Fatal(status.try_into().unwrap())));
    }
    for status in [429, 503, 403, 302] {
        assert_eq!(verdict(status, &[("Retry-After", "5")]), Err(Throttled(Some(secs(5)))));
    }
    assert_eq!(verdict(200, &[("Retry-After", "5"), ("X-RateLimit-Remaining", "0")]), Ok(()));
}

#[test]
fn the_wait_comes_from_the_best_header_there_is() {
    let cases: [(&[_], Option<Duration>); 14] = [
        (&[("retry-after-ms", "1500.0"), ("Retry-After", "2")], Some(ms(1500))),
        (&[("Retry-After", "Fri, 15 Jan 2027 08:01:00 GMT")], Some(secs(60))),
        (&[("Retry-After", "2"), ("RateLimit", "\"a\";r=0;t=30")], Some(secs(2))),
        (&[("RateLimit", "\"hour\";r=9;t=600, \"minute\";r=0;t=30")], Some(secs(30))),
        (&[("RateLimit", "limit=100, remaining=0, reset=30")], Some(secs(30))),
        (&[("RateLimit-Reset", "30")], Some(secs(30))),
        (&[("X-RateLimit-Reset", "1800000045")], Some(secs(45))),
        (&[("X-Rate-Limit-Reset", "1800000045000")], Some(secs(45))),
        (&[("X-RateLimit-Reset", "1.5")], Some(ms(1500))),
        (&[("X-RateLimit-Reset", "2027-01-15T08:00:09Z")], Some(secs(9))),
        (&[("X-RateLimit-Reset", "1800003000"), ("X-RateLimit-Remaining", "40")], None),
        (&[("x-ratelimit-reset-tokens", "6m0s"), ("x-ratelimit-remaining-tokens", "70")], None),
        (
            &[("x-ratelimit-reset-tokens", "6m0s"), ("x-ratelimit-remaining-tokens", "0")],
            Some(secs(360)),
        ),
        (
            &[("x-ratelimit-reset-requests", "4.2s"), ("x-ratelimit-remaining-requests", "0")],
            Some(ms(4200)),
        ),
    ];
    for (headers, wait) in cases {
        assert_eq!(verdict(429, headers), Err(Throttled(wait)), "{headers:?}");
    }
}

#[test]
fn githubs_403_is_a_refusal_only_when_nothing_remains() {
    let (spent, reset) = (("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1800000900"));
    assert_eq!(verdict(403, &[spent, reset]), Err(Throttled(Some(secs(900)))));
    assert_eq!(verdict(403, &[spent]), Err(Throttled(Some(secs(60)))));
    let left = ("x-ratelimit-remaining", "4999");
    assert_eq!(verdict(403, &[left, reset]), Err(Fatal(StatusCode::FORBIDDEN)));
}

#[test]
#[ignore = "needs nginx"]
fn a_run_that_is_told_too_high_a_rate_loses_nothing_against_nginx() {
    let (nginx, agent) = (Nginx::start("burst=5 nodelay"), agent());
    let report = Runner::new(Limit::per_second(60)).run(0..40, |_| {
        let reply = agent.get(&nginx.url).call().unwrap();
        check(reply.status(), reply.headers())
    });
    assert_eq!(report.unwrap().done.len(), 40);
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_429_is_throttled_whatever_its_headers_hold(
        name in "retry-after(-ms)?|(x-)?ratelimit(-reset)?|x-ratelimit-reset-tokens",
        value in "([0-9]{1,25}(\\.[0-9]{0,9})?(y|s|ms|w)?){1,3}|[ -~]{0,30}|\
                  (Fri, )?[0-9]{2} Jan [0-9]{2,5} [0-9]{2}:[0-9]{2}:[0-9]{2} (GMT|[+-][0-9]{4})|\
                  -?[0-9]{4,6}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:00:[0-6]0Z|\"a\";r=0;t=[0-9]{1,25}",
    ) {
        let headers = [(name.as_str(), value.as_str()), ("x-ratelimit-remaining-tokens", "0")];
        prop_assert!(matches!(verdict(429, &headers), Err(Throttled(_))));
    }
}
