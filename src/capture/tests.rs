use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::*;
use crate::salt::msgpack::testing::{any_value, seeded, to_json};
use crate::salt::msgpack::{MAX_DEPTH, MapBuilder, Raw};

const TAP: &str = "{\"v\":1,\"tag\":\"a/b\",\"data\":{\"n\":[1,\"é\"]}}\n";
const PLAIN: &str = "a/b\t{\"n\": [1, \"é\"]}\n";
const PRETTY: &str = "a/b\t{\n    \"n\": [\n        1,\n        \"é\"\n    ]\n}\n";
const API: &str = "retry: 400\ntag: a/b\ndata: {\"tag\": \"a/b\", \"data\": {\"n\": [1, \"é\"]}}\n\n";
const TRACEBACK: &str =
    "Exception occurred in runner state.event: Traceback (most recent call last):\n  File\n";
const JQ: &str = "a/b\n{\n  \"n\": [\n    1,\n    \"é\"\n  ]\n}\n";
const FLUSH_LEFT: &str = "a/b {\n\"n\": [\n1,\n\"é\"\n]\n}\n";
const FORMATS: [&str; 6] = [TAP, PLAIN, PRETTY, API, JQ, FLUSH_LEFT];

fn read(input: impl AsRef<[u8]>) -> Result<Vec<(String, Json)>, String> {
    let events =
        Reader::new(input.as_ref()).map(|record| record.map(|r| (r.tag.clone(), to_json(r.fields().raw()))));
    events.collect::<Result<_, _>>().map_err(|error| error.to_string())
}

fn copies(count: usize) -> Result<Vec<(String, Json)>, String> {
    Ok(vec![("a/b".into(), json!({"n": [1, "é"]})); count])
}

/// The line of an event that holds `value`, and the data read back from it.
fn round_trip(value: &[u8]) -> (String, Vec<u8>) {
    let body = Event::body("t", &MapBuilder::new().put("k", Raw(value)).finish());
    let line = json_line(&Event::parse(&body).unwrap());
    let record = Reader::new(line.as_bytes()).next().unwrap().unwrap();
    (line, record.fields().get("k").unwrap().raw().to_vec())
}

#[test]
fn every_format_is_read_as_people_save_it() {
    for one in FORMATS {
        let two = one.repeat(2);
        let utf16: Vec<u8> = format!("\u{feff}{two}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(utf16), copies(2));
        for saved in [
            two.replace('\n', "\r\n"),
            two.replace('\n', " \n\n"),
            two.replace('\t', "    "),
            two.replace('\t', " ").replace(' ', "\u{a0}"),
            two.trim_end().into(),
            format!("\u{feff}{one}\u{feff}{one}"),
            format!("{one}{TRACEBACK}SystemExit: 0\n").repeat(2),
            format!("[WARNING ] a log line {{}}\n{two}None\n"),
        ] {
            assert_eq!(read(&saved), copies(2), "{saved}");
        }
    }
    assert_eq!(read(FORMATS.concat()), copies(6));
}

#[test]
fn a_shells_prompts_around_a_capture_are_passed_over() {
    for prompt in [
        "root@master:~# salt-run state.event pretty=True",
        "[kim@salt01 ~]$ sudo salt-run state.event 'salt/job/*' | while read -r tag data; do echo ${tag}; done",
        "$ syndic-relay tap --json",
        "master:/srv # cat events",
        "➜  ~ /usr/bin/salt-run state.event",
        "PS C:\\> curl -NsS https://master:8000/events",
        "kim@mac ~ % ./listen | jq { tag }",
    ] {
        for one in FORMATS {
            assert_eq!(
                read(format!("{prompt}\n{one}{one}^C\nroot@master:~# ")),
                copies(2),
                "{prompt}\n{one}"
            );
        }
    }
}

#[test]
fn no_event_is_taken_for_a_prompt_or_hidden_by_a_stray_line() {
    let data = json!({"cmd": "root@master:~# salt-run jobs.active"});
    for tag in ["a/b", "salt-run", "> a/b"] {
        assert_eq!(read(format!("{tag}    {data}\n")), Ok(vec![(tag.into(), data.clone())]));
    }
    assert_eq!(read(format!("hello\n{TAP}")), Err(format!("line 1: {}", CaptureFault::NotAnEvent)));
    assert_eq!(read(format!("a/b\n{TAP}")), copies(1));
    let sent = json!({"tag": "a/b", "data": {}, "_stamp": "now"});
    assert_eq!(read(format!("a/b\n\n{sent:#}\n")), Ok(vec![("a/b".into(), sent)]));
}

#[test]
fn a_no_break_space_in_a_tag_or_a_string_stays() {
    let (tag, data) = ("a\u{a0}b", json!({"\\": "\"\u{a0}"}));
    assert_eq!(read(format!("{tag}\t{data}\u{a0}\n")), Ok(vec![(tag.into(), data)]));
}

#[test]
fn colours_and_brackets_in_text_do_not_move_the_end_of_an_event() {
    let coloured: String = JQ.lines().map(|line| format!("\x1b[1;39m{line}\x1b[0m\n")).collect();
    assert_eq!(read(coloured), copies(1));
    let data = json!({"a": {"}": "\"}]"}, "b": ["\\", {}]});
    let flush_left: String = format!("a/b {data:#}\n").split_inclusive('\n').map(str::trim_start).collect();
    assert_eq!(read(flush_left.repeat(2)), Ok(vec![("a/b".into(), data); 2]));
}

#[test]
fn a_last_event_cut_at_any_byte_is_left_out_and_noted() {
    for one in [TAP, PLAIN, PRETTY, JQ, FLUSH_LEFT, &API[API.find("data:").unwrap()..]] {
        for length in 1..one.trim_end().len() {
            let input = [one.as_bytes(), &one.as_bytes()[..length]].concat();
            let mut reader = Reader::new(input.as_slice());
            assert_eq!(reader.by_ref().map(Result::unwrap).count(), 1);
            assert_eq!(reader.cut_at(), Some(one.lines().count() as u64 + 1), "{length} of {one}");
        }
    }
}

#[test]
fn unreadable_input_is_refused_with_its_line() {
    let not_an_event = "not an event from `tap`, `salt-run state.event` or salt-api";
    for (input, error) in [
        ("hello".into(), format!("line 1: {not_an_event}")),
        (format!("{TAP}\nhello\n"), format!("line 3: {not_an_event}")),
        (format!("{TAP}{{\"tag\": 1}}\n"), format!("line 2: {not_an_event}")),
        (format!("{TAP}{}\n{TAP}", &TAP[..20]), "line 2: the event stops short".into()),
        (format!("{PLAIN}{TRACEBACK}TypeError: x\n"), format!("line 2: {}", CaptureFault::Crashed)),
        (API.replace('\n', "\r"), format!("line 1: {}", CaptureFault::BareCr)),
        (PLAIN[..8].into(), "line 1: the event stops short".into()),
        (format!("{}{PRETTY}", &PRETTY[..28]), "line 4: bad JSON: expected value".into()),
        (PRETTY.replace("1,", "1;"), "line 3: bad JSON: expected `,` or `]`".into()),
        (
            TAP.replace("\"v\":1", "\"v\":2"),
            "line 1: capture format 2 is unknown; this release reads format 1".into(),
        ),
        (JQ.replace("1,", "1;"), "line 4: bad JSON: expected `,` or `]`".into()),
        (TAP.replace("1,\"é", "{\"$bin\":\"\",\"k\":1},\""), format!("line 1: {}", CaptureFault::Escape)),
        (TAP.replace("\"n\"", "\"$n\""), format!("line 1: {}", CaptureFault::Escape)),
    ] {
        assert_eq!(read(&input), Err(error), "{input}");
    }
}

#[test]
fn an_endless_line_is_refused() {
    let error = Reader::new(std::io::repeat(b'x')).next().unwrap().unwrap_err();
    assert_eq!(error.to_string(), "line 1: the event is longer than 256 MiB");
}

#[test]
fn pythons_bare_words_and_dollar_keys_are_read_as_text() {
    let events = read(r#"tag:x	{"$bin": [NaN, -Infinity, "a \" NaN"]}"#).unwrap();
    assert_eq!(events, [("tag:x".into(), json!({"$bin": ["NaN", "-Infinity", "a \" NaN"]}))]);
}

#[test]
fn what_json_lacks_is_written_in_the_documented_forms() {
    for (value, written) in [
        (&b"\xc4\x01\xff"[..], r#"{"$bin":"/w=="}"#),
        (b"\xd4\x4e1", r#"{"$ext":[78,"MQ=="]}"#),
        (b"\xa1\xff", r#"{"$msgpack":"of8="}"#),
        (b"\x83\x01\xc0\xa4$bin\xc0\xc3\xc0", r#"{"$int:1":null,"$$bin":null,"$msgpack:ww==":null}"#),
        (b"\xa3\x1b\xc2\x9b", r#""\u001b\u009b""#),
    ] {
        let line = format!("{{\"v\":1,\"tag\":\"t\",\"data\":{{\"k\":{written}}}}}\n");
        assert_eq!(round_trip(value), (line, value.to_vec()));
    }
}

#[test]
fn the_deepest_event_of_a_bus_survives() {
    let value = [vec![0x91; MAX_DEPTH - 2], vec![0x01]].concat();
    assert_eq!(round_trip(&value).1, value);
}

#[test]
fn text_for_people_is_safe_to_show_and_can_be_read_back() {
    let body = Event::body("a\x1b", b"\x81\x01\xd5\x4e12");
    let shown = text(&Event::parse(&body).unwrap());
    assert_eq!(shown, "a\\u{1b}\t{\n  \"1\": \"12\"\n}\n");
    assert_eq!(read(shown).unwrap()[0].1, json!({"1": "12"}));
}

/// A value as an independent decoder reads it, in a form where widths do not count and NaN equals itself.
fn decoded(value: &rmpv::Value) -> String {
    match value {
        rmpv::Value::F32(number) => decoded(&f64::from(*number).into()),
        rmpv::Value::Array(items) => format!("[{}]", items.iter().map(decoded).collect::<Vec<_>>().join(",")),
        rmpv::Value::Map(map) => {
            map.iter().fold("map".into(), |all, (k, v)| format!("({all} {} {})", decoded(k), decoded(v)))
        }
        other => format!("{other:?}"),
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_capture_loses_nothing(value in any_value()) {
        let decode = |packed: &[u8]| decoded(&rmpv::decode::read_value(&mut &*packed).unwrap());
        prop_assert_eq!(decode(&round_trip(&value).1), decode(&value));
    }
}
