//! Properties of the parsers that simbroker has of its own.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::config::Config;
use crate::model::{Class, NameGlob, Need, OsRange, Ttl, Version, Wait, brief, parse_duration, printable};
use crate::platform::ios::Catalog;

/// The same cases every time, unless `PROPTEST_CASES` or `PROPTEST_RNG_SEED` asks for others.
pub fn seeded(cases: u32) -> ProptestConfig {
    let fixed = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    proptest::test_runner::contextualize_config(fixed)
}

fn load(bytes: &[u8]) -> crate::error::Result<Config> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Config::load(file.path())
}

/// JSON with the keys that the parsers look for, and anything at all under them.
fn json_with(keys: &'static str) -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(json!(null)),
        any::<bool>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        (0..9).prop_map(Value::from),
        ".{0,6}".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 32, 4, move |inner| {
        let object = prop::collection::vec((keys, inner.clone()), 0..4).prop_map(Value::from_iter);
        prop_oneof![1 => prop::collection::vec(inner, 0..3).prop_map(Value::from), 3 => object]
    })
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn whatever_parses_prints_as_something_that_parses_alike(text in "(ios|x|)(,(name=|os=|device=|)[0-9a.+*\\[\\] é]{0,6}){0,3}|[0-9.+ ]{0,8}|.{0,9}") {
        if let Ok(need) = text.parse::<Need>() {
            prop_assert_eq!(need.to_string().parse(), Ok(need));
        }
        if let Ok(range) = text.parse::<OsRange>() {
            prop_assert_eq!(range.to_string().parse(), Ok(range));
        }
    }

    #[test]
    fn a_need_in_the_manuals_form_prints_as_it_was_written(
        text in "(ios|android|port)(,name=[a-zé][a-z0-9*?]{0,1}[a-z]{0,4})?(,os=[1-9](\\.[0-9]|\\+|\\.\\.1[0-9])?)?(,device=[A-Z0-9]{1,8})?",
    ) {
        prop_assert_eq!(text.parse::<Need>().map(|need| need.to_string()), Ok(text));
    }

    #[test]
    fn ranges_mean_what_the_manual_says(major in 0..30_u16, minor in 0..5_u16, low in 0..30_u16, span in 0..4_u16, low_minor in 0..5_u16) {
        let version = Version::leading(&format!("{major}-{minor}-iPhone19-4"));
        let contains = |range: String| range.parse::<OsRange>().unwrap().contains(version);
        prop_assert_eq!(contains(format!("{low}")), major == low);
        prop_assert_eq!(contains(format!("{low}.{low_minor}")), (major, minor) == (low, low_minor));
        prop_assert_eq!(contains(format!("{low}.{low_minor}+")), (major, minor) >= (low, low_minor));
        prop_assert_eq!(contains(format!("{low}..{}", low + span)), (low..=low + span).contains(&major));
    }

    #[test]
    fn a_duration_as_shown_reads_back_as_nearly_itself(millis in 0..4_000_000_000_u64) {
        let span = Duration::from_millis(millis);
        let read = parse_duration(&brief(span)).unwrap();
        prop_assert!(read <= span && read >= span / 2, "{span:?} is shown as {}", brief(span));
    }

    #[test]
    fn no_ttl_past_the_limits_is_taken(text in "-?[0-9]{0,22}(\\.[0-9]{1,3})?(e9|ms|s|m|h|d|y|)|inf|nan|.{0,6}") {
        if let Ok(ttl) = text.parse::<Ttl>() {
            prop_assert!((Duration::from_millis(1)..=Duration::from_hours(720)).contains(&ttl.duration()));
            prop_assert!(text.parse::<Wait>().is_ok());
        }
    }

    #[test]
    fn a_ttl_is_taken_as_written_if_it_is_within_the_limits(
        count in 0..1_500_u32,
        (unit, millis) in prop::sample::select(vec![("ms", 1), ("s", 1_000), ("", 1_000), ("m", 60_000), ("h", 3_600_000)]),
    ) {
        let span = Duration::from_millis(millis) * count;
        let expected = Some(span).filter(|span| !span.is_zero() && *span <= Duration::from_hours(720));
        prop_assert_eq!(format!("{count}{unit}").parse::<Ttl>().ok().map(Ttl::duration), expected);
    }

    #[test]
    fn a_name_matches_itself_as_a_glob_in_any_letter_case(name in "[a-zA-Z0-9é()/.-][a-zA-Z0-9é()/. -]{0,12}") {
        prop_assert!(name.to_uppercase().parse::<NameGlob>().unwrap().matches(&name));
    }

    #[test]
    fn printable_text_has_no_control_characters(text in any::<Vec<char>>()) {
        prop_assert!(!printable(&String::from_iter(text)).contains(char::is_control));
    }

    #[test]
    fn a_config_is_read_or_refused_with_a_place(
        value in json_with("capacity|models|devices|os|provision|grace_seconds|history_days|ios|name|type|count|é"),
        cut in any::<prop::sample::Index>(),
    ) {
        let text = format!("{value:#}");
        for bytes in [text.as_bytes(), &text.as_bytes()[..cut.index(text.len())]] {
            if let Err(error) = load(bytes) {
                let line: usize = error.message.split(':').nth(1).unwrap().parse().unwrap();
                prop_assert!((1..=text.lines().count()).contains(&line), "{error}");
            }
        }
    }

    #[test]
    fn a_sound_config_is_read_whole_or_not_at_all(
        capacity in 0..9_usize,
        grace in 0..900_u64,
        models in prop::collection::btree_set("[a-zé]{1,6}", 1..4),
        cut in any::<prop::sample::Index>(),
    ) {
        let text = format!("{:#}", json!({ "capacity": { "ios": capacity }, "grace_seconds": grace, "models": { "ios": models } }));
        let config = load(text.as_bytes()).unwrap();
        prop_assert_eq!((config.capacity(&Class::IOS), config.grace), (capacity, Duration::from_secs(grace)));
        prop_assert_eq!(config.models(&Class::IOS), Vec::from_iter(models));
        prop_assert!(load(&text.as_bytes()[..=cut.index(text.len() - 1)]).is_err());
    }

    #[test]
    fn a_listing_is_read_whole_or_not_at_all(
        names in prop::collection::vec(".{0,9}", 0..5),
        noise in "([^{\n][^\n]{0,9}\n){0,3}",
        cut in any::<prop::sample::Index>(),
    ) {
        let device = |name| json!({ "udid": "A", "name": name, "state": "Booted", "lastBootedAt": name });
        let listing = json!({ "devices": { "iOS 18.0": Value::from_iter(names.iter().map(device)) } });
        let output = format!("{noise}{listing:#}");
        let read: Vec<_> = Catalog::parse(&output).unwrap().devices.into_iter().map(|seen| seen.name).collect();
        prop_assert_eq!(read, names);
        prop_assert!(Catalog::parse(&output[..output.floor_char_boundary(cut.index(output.len()))]).is_err());
    }
}
