use tuner_core::plan::Code;

use super::{Package, SCALE, scale_with};

fn names(code: &Code) -> Vec<&str> {
    code.files.keys().map(String::as_str).collect()
}

#[test]
fn headers_are_followed_through_folders_and_cycles() {
    let package = Package::new();
    package
        .write(
            "scale.cu",
            "#include <stdint.h>\n  # include \"sub/a.h\"\n/*\n# include these\n*/",
        )
        .write(
            "sub/a.h",
            "#include \"b.h\"\n#include <c.h>\n#include \"../sub/a.h\"",
        )
        .write("sub/b.h", "KIND")
        .write("inc/b.h", "hidden by sub/b.h")
        .write("inc/c.h", "")
        .write("forced.h", "");
    let flags = r#"flags = ["-O3", "-I", "./inc/", "-include", "forced.h"]"#;
    let spec = package.spec(&scale_with(flags));
    let code = &spec.plans[0].kernel().code;
    assert_eq!(
        names(code),
        ["forced.h", "inc/c.h", "scale.cu", "sub/a.h", "sub/b.h"]
    );
    assert_eq!(code.include, ["inc", "."]);
    assert_eq!(code.flags, ["-O3", "-include", "forced.h"]);
    assert_eq!(spec.watched.len(), 6);
    assert!(spec.plans[0].space.params[1].define);
}

#[test]
fn a_header_in_utf16_is_named() {
    let package = Package::new();
    package
        .write("scale.cu", "#include \"a.h\"")
        .write("a.h", b"\xff\xfea\0");
    let error = package.error(SCALE);
    assert!(error.contains("`a.h`: it is UTF-16"), "{error}");
}

#[test]
fn a_computed_include_takes_every_header() {
    let package = Package::new();
    for name in ["a.cuh", "deep/b.h", "notes.txt", "target/c.h", ".git/d.h"] {
        package.write(name, "");
    }
    let code = package.write("scale.cu", "#include KIND").code(SCALE);
    assert_eq!(names(&code), ["a.cuh", "deep/b.h", "scale.cu"]);
}

#[test]
fn files_outside_the_package_start_from_the_folder_that_holds_them() {
    let package = Package::new();
    package
        .write("../src/k.cu", "#include \"../lib/a.h\"")
        .write("../lib/a.h", "");
    let code = package.code(&SCALE.replace("scale.cu", "../src/k.cu"));
    assert_eq!(
        (names(&code), &*code.main),
        (vec!["lib/a.h", "src/k.cu"], "src/k.cu")
    );
}

#[test]
fn absolute_folders_are_hashed_and_watched_but_not_copied() {
    let package = Package::new();
    let folder = package.0.path().join("sdk");
    let text = scale_with(&format!("include = [{folder:?}]"));
    let absent = package.write("scale.cu", "#include <a.h>").code(&text);
    let first = package.write("../sdk/a.h", "1").code(&text);
    let spec = package.write("../sdk/a.h", "2").spec(&text);
    assert_eq!(absent.external_headers, "");
    assert_eq!(names(&first), ["scale.cu"]);
    assert_ne!(
        first.external_headers,
        spec.plans[0].kernel().code.external_headers
    );
    assert!(spec.watched.contains(&folder.join("a.h")));
}

#[test]
fn a_parameter_is_a_macro_where_the_source_can_see_it() {
    let package = Package::new();
    for (source, keys, is_macro, warning) in [
        ("KIND x;", "", true, ""),
        ("KINDS x; // KIND\n/* KIND */", "", false, "unused"),
        ("puts(\"/*\"); char c = '\"'; KIND x;", "", true, ""),
        ("TYPE x;", "flags = ['-DTYPE=KIND']", true, ""),
        ("template <class KIND>", "entry = 'f<KIND>'", false, ""),
        ("#ifndef KIND\n#define KIND a\n#endif", "", true, ""),
        (
            "#ifndef TUNED\n#define KIND a\n#endif",
            "flags = ['-DTUNED']",
            true,
            "",
        ),
        (
            "#ifndef ONCE\n#define KIND a\n#endif",
            "",
            true,
            "scale.cu:2 overrides",
        ),
    ] {
        let spec = package.write("scale.cu", source).spec(&scale_with(keys));
        let warnings = spec.warnings.concat();
        assert_eq!(spec.plans[0].space.params[1].define, is_macro, "{source}");
        assert_eq!(
            warnings.is_empty(),
            warning.is_empty(),
            "{source}: {warnings}"
        );
        assert!(warnings.contains(warning), "{warnings}");
    }
}
