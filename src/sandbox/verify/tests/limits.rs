use super::fixture::Fixture;
use crate::sandbox::snippet::MAX_CODE_BYTES;
use crate::sandbox::verify::parse::{
    MAX_BRACKET_DEPTH, MAX_CHECKED_BYTES, MAX_TREE_DEPTH, SHORT_TOKENS, is_short,
};

fn filled(start: &str, piece: &str, end: &str) -> String {
    [start, &piece.repeat((MAX_CHECKED_BYTES - start.len() - end.len()) / piece.len()), end].concat()
}

#[test]
fn size_and_nesting_are_refused_with_their_limit() {
    let fixture = Fixture::ios();
    let refusal = |code: &str| fixture.verify_for(code, None).unwrap_err().to_string();
    let names: String = (0..50_000).map(|number| format!("rootVC.a{number};")).collect();
    for code in [format!("{{}}/1/;{names}"), names, "A".repeat(MAX_CHECKED_BYTES + 1)] {
        assert!(refusal(&code).contains("64 KiB"));
    }
    assert!(refusal(&format!("{{}}/1/{}", "[".repeat(500_000))).contains("200 open brackets"));
    for piece in ["(", "[", "{", "`${"] {
        assert!(refusal(&filled("", piece, "")).contains("200 open brackets"), "{piece}");
    }
    assert!(refusal(&filled(&"(a=".repeat(190), "1,", "")).contains("5000000 punctuation marks"));
    for piece in ["!", "a=", "a=>", "a.", "a+", "new ", "if(a)", "a?a:"] {
        assert!(refusal(&filled("", piece, "a")).contains("2000 levels"), "{piece}");
    }
}

#[test]
fn nesting_up_to_the_limits_is_checked() {
    let fixture = Fixture::ios();
    let brackets = format!("{}UINothing{}", "[".repeat(MAX_BRACKET_DEPTH), "]".repeat(MAX_BRACKET_DEPTH));
    let chain = format!("rootVC.view{}.nothing", ".superview".repeat(MAX_TREE_DEPTH - 10));
    for code in [brackets, chain] {
        let report = fixture.verify(&code);
        assert!(report.checked && !report.ok);
    }
}

#[test]
fn a_short_snippet_fits_in_half_of_a_default_stack() {
    let check_all = || {
        let fixture = Fixture::ios();
        for (open, close) in
            [("!", ""), ("(", ""), ("[", ""), ("[", "]"), ("{", "}"), ("a=>", ""), ("", ".a"), ("", "``")]
        {
            let nested = |depth| format!("{}rootVC{}", open.repeat(depth), close.repeat(depth));
            fixture.verify(&(0..=SHORT_TOKENS).rev().map(nested).find(|code| is_short(code)).unwrap());
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(check_all).unwrap().join().unwrap();
}

#[test]
fn strings_and_comments_may_be_of_any_length() {
    let text = "a ".repeat(MAX_CODE_BYTES / 8);
    let report = Fixture::ios().verify(&format!("f('{text}', `{text}`, w / 2, h / 2); UINothing // {text}"));
    assert!(report.checked && !report.ok);
}

#[test]
fn brackets_in_text_are_not_nesting() {
    let code = "'(\\''; \"[\"; `{${1}(`; x = /\\(\\/[(]/; /* ( */ // (\n".repeat(MAX_BRACKET_DEPTH + 1);
    assert!(Fixture::ios().verify(&code).ok);
}

#[test]
fn a_stray_quote_hides_no_brackets() {
    let fixture = Fixture::ios();
    let starts = [
        "if(a)/'/;",
        "if(a)/**//'/;",
        "return /'/;",
        "a=/[/]'/;",
        "a=b*/'/;",
        "{}/'/;",
        "a++/'/';",
        "a.in/'/';",
        "a.if(b)/'/';",
        "var a\n/'/;",
        "await /'/;",
        "if\u{a0}(a)/'/;",
        "//\\\n",
        "//\r",
        "//\u{2028}",
        "/*\\*/",
        "<!--`\n",
        "\n-->`\n",
        "'\\\r\n';",
    ];
    for start in starts {
        for piece in ["(a=", "(a=')',b="] {
            let refusal = fixture.verify_for(&filled(start, piece, ""), None).unwrap_err().to_string();
            assert!(refusal.contains("brackets") || refusal.contains("parentheses"), "{start:?}: {refusal}");
        }
    }
}

#[test]
fn long_code_with_divisions_and_regular_expressions_is_checked() {
    let line = "page && /'/.test((1 + 2) / 3 + '/' + [4][0] / page.width); if (!page) return /[/\"(]/;\n";
    assert!(Fixture::ios().verify(&line.repeat(700)).ok);
    assert!(Fixture::ios().verify(&format!("if (page) /'/.test('');{}", line.repeat(150))).ok);
}

#[test]
fn findings_are_capped_and_errors_kept() {
    let report = Fixture::ios().verify(&filled("", "rootVC.view.oldStyle;", "UINothing"));
    assert_eq!((report.ok, report.findings.len()), (false, 100));
    assert!(report.notes[0].contains("more findings"));
}

#[test]
fn random_text_gets_a_report_with_places_inside_it() {
    let pieces: Vec<_> =
        "UIView rootVC . ?. ( ) [ ] { } ` ${ ' / \\ \n é 😀 => = new if typeof a , ; \0".split(' ').collect();
    let fixture = Fixture::ios();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let code: String = (0..random.usize(..12)).map(|_| *random.choice(&pieces).unwrap()).collect();
        let lines = code.split('\n').count();
        assert!(fixture.verify(&code).findings.iter().all(|finding| finding.line <= lines), "{code:?}");
    }
}
