use super::*;

fn value_of(text: &str) -> Yaml {
    parse(&format!("key: {text}\n"), "f").unwrap().get("key").unwrap().value.clone()
}

fn refusal(text: &str) -> String {
    parse(text, "f").unwrap_err().to_string()
}

#[test]
fn scalars_get_salts_types() {
    let integers =
        [("010", 10), ("-010", -8), ("0x10", 16), ("0b11", 3), ("1_000", 1000), ("1:30", 90), ("0", 0)];
    for (text, number) in integers {
        assert_eq!(value_of(text), Yaml::Int(number), "{text}");
    }
    for (text, number) in [("1.", 1.0), (".5", 0.5), ("-1_0.25", -10.25), ("1.5e+2", 150.0), ("1:30.5", 90.5)]
    {
        assert_eq!(value_of(text), Yaml::Float(number), "{text}");
    }
    for text in ["y", "n", "09", "0o10", "1e3", "1.5e2", "2026-01-01", "10.0.0.1", "1:60", "_1", "tRue", "."]
    {
        assert_eq!(value_of(text), Yaml::Text(text.into()));
    }
    assert_eq!(
        [value_of("on"), value_of("NO"), value_of("")],
        [Yaml::Bool(true), Yaml::Bool(false), Yaml::Null]
    );
    assert_eq!([value_of("'on'"), value_of("!!str on")], [Yaml::Text("on".into()), Yaml::Text("on".into())]);
}

#[test]
fn a_file_without_settings_is_an_empty_map() {
    for text in ["", "# only\r\n#comments", "\u{feff}", "---\n", "---\n...\n", "[]"] {
        assert_eq!(parse(text, "f"), Ok(Map::default()), "{text:?}");
    }
}

#[test]
fn own_keys_outrank_merged_ones() {
    let map = parse("base: &b {x: 1, y: 2}\n<<: *b\ny: 3\n", "f").unwrap();
    assert_eq!(map.get("x").unwrap().value, Yaml::Int(1));
    assert_eq!((&map.get("y").unwrap().value, map.get("y").unwrap().line), (&Yaml::Int(3), 3));
}

#[test]
fn each_fault_names_its_line() {
    assert!(refusal("a: 1\nb: 2\na: 3\n").starts_with("f:3: `a` is already set on line 1"));
    assert!(refusal("a: 1\nb: c: d\n").starts_with("f:2: bad YAML"));
    assert!(refusal("a: 1\n---\nb: 2\n").starts_with("f:3: the file has a second document"));
    assert!(refusal("\nid:web1\n").starts_with("f:2: the file holds \"id:web1\""));
    assert!(refusal("id: {{ grains.id }}\n").starts_with("f:1: a map is used as a key"));
    assert!(refusal("id: !vault x\n").starts_with("f:1: unknown tag !vault"));
    assert!(refusal("a: &a [*a]\n").starts_with("f:1: "));
}

#[test]
fn runaway_aliases_and_nesting_are_refused() {
    let level = |n: usize| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(10));
    assert!(
        refusal(&format!("k0: &k0 x\n{}", (1..12).map(level).collect::<String>())).contains("aliases copy")
    );
    assert!(refusal(&format!("a: {}{}", "[".repeat(200), "]".repeat(200))).contains("nest over 100"));
}

#[test]
fn merging_joins_maps_and_adds_only_new_list_items() {
    let mut map = parse("l: [a, b]\nm: {x: 1, y: 1}\ns: 1", "f").unwrap();
    map.merge(parse("l: [b, c]\nm: {y: 2}\ns: [2]", "g").unwrap());
    assert_eq!(map, parse("l: [a, b, c]\nm: {x: 1, y: 2}\ns: [2]", "h").unwrap());
}
