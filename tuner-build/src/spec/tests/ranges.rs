use tuner_core::plan::Sizes;

use super::{Package, SCALE};

/// [`SCALE`] with these `shapes`.
fn over(shapes: &str) -> String {
    SCALE.replace("[{ n = 4 }]", shapes)
}

#[track_caller]
fn assert_says(error: &str, line: usize, words: &[&str]) {
    assert!(error.contains(&format!("tuner.toml:{line}:")), "{error}");
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
}

#[test]
fn a_range_is_known_by_its_ends_that_meet_the_constraints() {
    let text = over("[{ n = { from = 0, to = 1001, step = 5 } }, { n = 24 }]");
    let space = Package::new()
        .plan(&text.replace("BLOCK <= 1024", "n % 3 == 0"))
        .space;
    assert_eq!(space.shapes, [[24], [15], [990]]);
    let ranges = space.ranges.unwrap();
    let (from, to, step) = (0, 1000, 5);
    assert_eq!(ranges.regions[0].sizes, [Sizes::Range { from, to, step }]);
    assert_eq!(ranges.listed, [[24]]);
    assert_eq!(ranges.max_binaries, Some(8));
}

#[test]
fn the_default_must_be_valid_inside_a_range_too() {
    let package = Package::new();
    let text = over("{ n = { from = 64, to = 65536 } }");
    for (constraint, shape) in [
        ("n % BLOCK == 0", "n = 65"),
        ("n != 777 || BLOCK > 64", "n = 777"),
        ("n <= BLOCK * 1000", "n = 655"),
    ] {
        let error = package.error(text.replace("BLOCK <= 1024", constraint));
        assert_says(&error, 4, &[shape, "valid at every shape of a range"]);
    }
    let error = package.error(text.replace("BLOCK <= 1024", "n < 10"));
    assert_says(&error, 4, &["no shape of the range", "`from`"]);
    let aligned = text.replace("65536", "65536, step = 64");
    package.spec(&aligned.replace("BLOCK <= 1024", "n % BLOCK == 0"));
}

#[test]
fn a_default_may_not_turn_on_a_field_of_same_across() {
    let text = SCALE
        .replace("# more keys", "same_across = ['n']\nlet.SMALL = 'n < 9'")
        .replace("default = 64", "default = 'SMALL ? 64 : 128'");
    let error = Package::new().error(text);
    assert_says(&error, 15, &["depends on `n`", "suits them all"]);
}

#[test]
fn fixed_data_suits_a_range_only_as_an_input_of_one_length() {
    let package = Package::new();
    let text = over("{ n = { from = 4, to = 64 } }");
    let input = |keys: &str| text.replace("&[f32]\", len = \"n\"", &format!("&[f32]\", {keys}"));
    package.spec(&input("len = 4, fill = { file = 'x.npy' }"));
    let error = package.error(input("len = 'n', fill = { file = 'x.npy' }"));
    assert_says(&error, 9, &["has 4 elements", "a range has many"]);
    let output = text.replacen("len = \"n\"", "len = 4, expected = 'x.npy'", 1);
    assert_says(&package.error(output), 8, &["`expected`", "`reference`"]);
}

#[test]
fn a_small_file_lists_its_shapes_and_adds_up_their_launches() {
    let package = Package::new();
    package.write("a.csv", "N;Launches\r\n8;1\r\n16;5\r\n8;9\r\n32;0\r\n");
    let spec = package.spec(&over("[{ n = 4 }, 'a.csv']"));
    assert_eq!(spec.plans[0].space.shapes, [[4], [8], [16]]);
    assert_eq!(spec.plans[0].space.ranges, None);
    assert!(spec.watched.contains(&spec.root.join("a.csv")));

    let plan = package.plan(&over("[{ n = { from = 1, to = 99 } }, 'a.csv']"));
    let ranges = plan.space.ranges.unwrap();
    assert_eq!(ranges.launches, [(vec![8], 10), (vec![16], 5)]);
    assert_eq!(ranges.listed, [[8], [16]]);
}

#[test]
fn a_large_file_gives_its_heaviest_shapes_and_its_bounds() {
    let package = Package::new();
    let with_rows = |count: i64| {
        let rows = (1..=count).map(|row| format!("{},{row}\n", row * 4));
        package.write("a.csv", format!("n,launches\n{}", String::from_iter(rows)));
        package.plan(&over("'a.csv'")).space
    };
    assert_eq!(with_rows(64).shapes.len(), 64);
    assert_eq!(with_rows(65).shapes, [[260]]);
    let ranges = with_rows(3000).ranges.unwrap();
    assert_eq!(ranges.launches.len(), 2048);
    assert_eq!(ranges.launches[0], (vec![12_000], 3000));
    assert_eq!(ranges.launches[2047].1, 3000 - 2047);
    let (from, to, step) = (4, 12_000, 4);
    assert_eq!(ranges.regions[0].sizes, [Sizes::Range { from, to, step }]);
    assert!(ranges.regions[0].is_from_file && ranges.listed.is_empty());
}

#[test]
fn the_fields_are_the_same_before_the_file_exists_and_in_any_order_of_columns() {
    let package = Package::new();
    let text = over("'shapes/scale.csv'").replacen("len = \"n\"", "len = 'n * a'", 1);
    let before = package.plan(&text).space;
    assert!(before.awaits_shapes);
    package.write("shapes/scale.csv", "a,n\n2,3\n");
    let after = package.plan(&text).space;
    assert_eq!(before.shape_fields, ["n", "a"]);
    assert_eq!(after.shape_fields, ["n", "a"]);
    assert_eq!(
        (after.shapes, after.awaits_shapes),
        (vec![vec![3, 2]], false)
    );
}

#[test]
fn a_row_is_refused_if_unreadable_and_left_out_if_the_default_cannot_run_it() {
    let package = Package::new();
    let text = over("'a.csv'").replace("BLOCK <= 1024", "n % 2 == 0");
    package.write("a.csv", "n\n4\n\n4k\n");
    assert_says(&package.error(&text), 3, &["a.csv:4: `n` is `4k`"]);
    package.write("a.csv", "m\n4\n");
    assert_says(&package.error(&text), 3, &["there is no column `n`"]);
    package.write("a.csv", "n\n5\n");
    assert_says(&package.error(&text), 3, &["a.csv:2:", "n % 2 == 0"]);
    package.write("a.csv", "n\n4\n5\n");
    let spec = package.spec(&text);
    assert_eq!(spec.plans[0].space.shapes, [[4]]);
    let warnings = spec.warnings.join("\n");
    assert_says(&warnings, 3, &["a.csv:3:", "not tuned for this shape"]);
}
