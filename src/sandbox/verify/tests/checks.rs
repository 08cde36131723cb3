use serde_json::json;

use super::fixture::{Fixture, MACOS, summary};
use crate::sandbox::Sdk;
use crate::sandbox::verify::OsVersion;

#[track_caller]
fn assert_findings(fixture: &Fixture, cases: &[(&str, &str)]) {
    for (code, expected) in cases {
        assert_eq!(summary(&fixture.verify(code)), *expected, "{code}");
    }
}

#[track_caller]
fn assert_not_blocked(snippets: &[&str]) {
    let fixture = Fixture::ios();
    for code in snippets {
        let report = fixture.verify(code);
        assert!(report.ok && report.checked, "{code}: {}", summary(&report));
    }
}

#[test]
fn types_are_followed_to_a_miss() {
    let cases = [
        ("UIDevice.currentDevice.systemVersoin", "error UIDevice.systemVersoin >systemVersion"),
        ("const a = UILabel.new(); let b = a; b.superview.size.widht", "error CGSize.widht >width"),
        ("UILabel.alloc().initWithCoder(null).addSubveiw(null)", "error UILabel.addSubveiw >addSubview"),
        ("new UILabel().setText('a')", "error UILabel.setText >text"),
        ("(await UIMainView()).gauge.levle", "error UIGauge.levle >level"),
        ("const v = UIView.new(); setTimeout(() => v.nothing())", "error UIView.nothing"),
        ("rootVC.showChild(null)", "error UIViewController.showChild >showChildAnimated"),
        ("rootVC.showChild", "error UIViewController.showChild >shownChild"),
        ("UIView.new().text", "error UIView.text"),
        ("UIDevice.systemVersion", "error UIDevice.systemVersion"),
        ("UIBarStyle.RaisedStyle", "error UIBarStyle.RaisedStyle >Raised"),
        ("rootVC.view.nothing", "error UIView.nothing"),
        (
            "page.ios.veiw; stage.nativeView.nothing",
            "error UIViewController.veiw >view, error UIView.nothing",
        ),
        ("frame.viewController.nothing", "error UIViewController.nothing"),
        ("return { nothing: rootVC.nothing }", "error UIViewController.nothing"),
    ];
    assert_findings(&Fixture::ios(), &cases);
}

#[test]
fn an_unknown_global_is_an_error_only_when_meant_for_the_sdk() {
    let cases = [
        ("UILable.new().anything", "error UILable >UILabel"),
        ("Uiview.new()", "error Uiview >UIView"),
        ("dispatch_asnyc(null, null)", "error dispatch_asnyc >dispatch_async"),
        ("leftByAnEarlierSnippet + MY_LIMIT", "warning leftByAnEarlierSnippet, warning MY_LIMIT"),
        ("UIBarStyleRaised + kCGShadeDark", ""),
        ("UIRaised.new()", "error UIRaised"),
    ];
    assert_findings(&Fixture::ios(), &cases);
}

#[test]
fn versions_are_compared_with_the_target() {
    let fixture = Fixture::ios();
    let cases = [
        ("UIGlass.glass()", "error UIGlass @26.0"),
        ("UILabel.new().shimmer()", "error UILabel.shimmer @26.0"),
        ("rootVC.view.sheen = 1", "error UIView.sheen @26.0"),
        ("rootVC.view.oldStyle", "warning UIView.oldStyle"),
        ("rootVC.view.fading; UILabel.new().hidden", ""),
    ];
    assert_findings(&fixture, &cases);
    assert_eq!(summary(&fixture.verify_for("UIGlass.glass()", Some("26")).unwrap()), "");
    assert_eq!(summary(&fixture.verify_for("rootVC.view.oldStyle", Some("9.3")).unwrap()), "");
    assert_eq!("iOS 18.2".parse::<OsVersion>(), "18.2".parse());
    let untargeted = fixture.verify_for("UIGlass.glass()", None).unwrap();
    assert!(untargeted.ok && untargeted.notes[0].contains("availability was not checked"));
    for text in ["", "iOS", "18.", "1.2.3.4", "-1"] {
        assert!(text.parse::<OsVersion>().is_err(), "{text}");
    }
}

#[test]
fn sound_code_draws_no_finding() {
    let snippets = [
        "UILabel.new().selectAll(); UILabel.respondsToSelector('new')",
        "const UIGlass = { any: 1 }; return UIGlass.any",
        "[1].map(rootVC => rootVC.any); function f(UIView) { return UIView.any }",
        "const page = {}; UIHelper(); function UIHelper() { return page.ios.any }",
        "let v = UIView.new(); v = {}; v.any; var w = UIView.new(); var w = 1; w.any",
        "console.log(JSON.stringify(new Map()), new URLSearchParams(), NSMakeRange(0, 1), interop.types)",
        "UIView.extend({ mine() {} }).new().mine(); rootVC.view.mine(); UIView.name; rootVC.toString()",
        "class Mine extends UIView { mine() { this.any } }; rootVC.view.mine()",
        "NSString.stringWithString('a').toUpperCase(); rootVC.view.payload.any",
        "UIBarStyle.UIBarStyleRaised; UIOrphan.any; stage.addChild(page.content); frame?.any",
        "globalThis.UIMine = 1; UIOther = 2; ({ UIThird } = {}); UIMine + UIOther + UIThird",
        "rootVC['any']; rootVC.view[name()].any; function name() {}",
        "const f = () => rootVC.mine; rootVC.mine = 1; rootVC.view.myTag = 1; rootVC.view.onTap()",
        "NSFileManager.defaultManager.removeItemAtPathError('/'); NSArray.arrayWithObjects(1, 2, null)",
        "rootVC.showChildAnimated(...[null, true]); Date.now(); NSDate.date().getTime(); NSDate.now.toJSON()",
        "stage.hidden = true; page.frame; stage.ios.addSubview(null)",
        "let v = UIView.new(); for (;;) { v.any; v = v.payload }",
        "let v = UIView.new(); [v] = [{}]; v.any; let w = UIView.new(); for (w of []) w.any",
        "let a, b, c, d, e, f, g, h, i = UIView.new(); for (;;) { i.any; i=h; h=g; g=f; f=e; e=d; d=c; c=b; b=a; a={} }",
        "with (rootVC) { UIAny = 010 }",
        "",
    ];
    assert_findings(&Fixture::ios(), &snippets.map(|code| (code, "")));
}

#[test]
fn doubtful_uses_are_warnings() {
    let cases = [
        ("rootVC.view.text", "warning UIView.text"),
        ("rootVC.view.selectAll()", "warning UIView.selectAll"),
        ("const v = rootVC.view; if (v instanceof UILabel) v.text", ""),
        ("rootVC.view.tint", "warning UIView.tint"),
        ("rootVC.view.gauge.text", "warning UIGauge.text"),
        ("UILabel.new().level = 1", "warning UILabel.level"),
    ];
    assert_findings(&Fixture::ios(), &cases);
}

#[test]
fn a_test_of_the_os_excuses_a_new_api() {
    assert_not_blocked(&[
        "if (typeof UIGlass !== 'undefined') UIGlass.glass()",
        "if (typeof UIGlass === 'undefined') { return 1 } UIGlass.glass()",
        "const v = rootVC.view; v.respondsToSelector('shimmer') && v.shimmer()",
        "const v = rootVC.view; if (v.shimmer) v.shimmer()",
        "const v = rootVC.view; 'shimmer' in v ? v.shimmer() : 0",
        "const v = rootVC.view; if (v.sheen !== undefined) v.sheen = 1",
        "rootVC.view.shimmer?.(UIGlass.glass()); rootVC.nothing?.any; rootVC.nothing ?? 1",
        "const major = parseInt(UIDevice.currentDevice.systemVersion); if (major >= 26) UIGlass.glass()",
        "const { systemVersion: v } = UIDevice.currentDevice; if (parseInt(v) >= 26) UIGlass.glass()",
        "switch (UIDevice.currentDevice.systemVersion) { case '26.0': UIGlass.glass() }",
        "if (isNew()) UIGlass.glass(); function isNew() { return 'UIGlass' in globalThis }",
        "const make = () => UIGlass.glass(); if (globalThis.UIGlass) make()",
        "if (parseFloat(UIDevice.currentDevice.systemVersion) < 26) return; UIGlass.glass()",
        "if (UIDevice.currentDevice.systemVersion.split('.')[0] > 18) UIGlass.glass()",
        "if (SDK_VERSION >= 26) UIGlass.glass(); if (supportsGlass()) UIGlass.glass()",
        "function f(view) { if (view.shimmer) UIGlass.glass() }",
        "const sheen = rootVC.view.sheen; return sheen === undefined ? 0 : sheen",
        "const shimmer = rootVC.view.shimmer; return typeof shimmer",
        "let sheen; sheen = (rootVC.view.sheen); if (sheen) return sheen",
        "return Boolean(rootVC.view.sheen)",
        "if (Object.keys(globalThis).includes('UIGlass')) UIGlass.glass()",
        "for (let n = 0; rootVC.view.sheen && n < 2; n++) rootVC.view.shimmer()",
    ]);
}

#[test]
fn nothing_else_excuses_a_new_api() {
    let cases = [
        "const w = rootVC.view.superview; if (!w) throw 1; return UIGlass.glass()",
        "try { UIGlass.glass() } catch {}",
        "await Promise.resolve().then(() => UIGlass.glass()).catch(() => null)",
        "function f(x) { if (typeof x === 'string' && x instanceof UIView) UIGlass.glass() }",
        "if (parseInt(UIDevice.currentDevice.systemVersion) >= 13) UIGlass.glass()",
        "if (typeof UIGlass !== 'undefined') {} UIGlass.glass()",
        "function f() { if (typeof UIGlass === 'undefined') return } UIGlass.glass()",
        "rootVC.view?.addSubview(UIGlass.glass())",
    ];
    assert_findings(&Fixture::ios(), &cases.map(|code| (code, "error UIGlass @26.0")));
}

#[test]
fn a_missing_name_is_excused_only_by_a_test_for_that_name() {
    assert_not_blocked(&[
        "if (typeof rootVC.glow === 'function') rootVC.glow()",
        "if ('glow' in rootVC) rootVC.glow",
        "if (rootVC.respondsToSelector('glow:times:')) rootVC.glowTimes(1, 2)",
        "if (rootVC.respondsToSelector('setGlow:')) rootVC.glow",
        "if (rootVC.glow) rootVC.glow()",
        "const glow = rootVC.glow; return glow?.level",
        "if (typeof UIGlow !== 'undefined') UIGlow.new()",
        "if (globalThis.UIGlow) UIGlow.new()",
    ]);
    let cases = [
        "const v = rootVC.view; if (!v) return 0; rootVC.glow",
        "try { rootVC.glow() } catch {}",
        "if (typeof UIGlass !== 'undefined') rootVC.glow()",
        "if (rootVC.respondsToSelector('shine')) rootVC.glow()",
        "if (rootVC.glow) return 1",
        "rootVC?.glow",
        "const names = NSArray.new(); names[page] = 1; rootVC.glow",
    ];
    assert_findings(&Fixture::ios(), &cases.map(|code| (code, "error UIViewController.glow")));
    assert!(!Fixture::ios().verify("if (typeof UIGlass !== 'undefined') UIGlass.nothing()").ok);
}

#[test]
fn swift_names_and_wrong_calls_are_errors() {
    let cases = [
        ("FileManager.default", "error FileManager >NSFileManager"),
        ("NSFileManager.default", "error NSFileManager.default >defaultManager"),
        ("rootVC.view.subviews.length", "error NSArray.length >count"),
        ("Date.date()", "error Date.date >NSDate"),
        ("if (rootVC.view.isHidden) return", "error UIView.isHidden >hidden"),
        ("UIView.new().isHidden = true", "error UIView.isHidden >hidden"),
        ("UILabel.new().txet = 'a'", "error UILabel.txet >text"),
        ("UILabel.new().textValue = 'a'", "error UILabel.textValue >text"),
        ("rootVC.showChildAnimated(null)", "error UIViewController.showChildAnimated"),
        ("UIView.new(1); CGSizeMake(1)", "error UIView.new, error CGSizeMake"),
        ("UIDevice.currentDevice()", "error UIDevice.currentDevice"),
        ("UIDevice.currentDevice.systemVersion()", "error UIDevice.systemVersion"),
        ("rootVC.view.hidden()", "error UIView.hidden"),
        ("stage.addSubview(null)", "error stage.addSubview >stage.ios.addSubview"),
    ];
    assert_findings(&Fixture::ios(), &cases);
}

#[test]
fn types_are_followed_through_loops_assignments_and_callbacks() {
    let on_a_view = [
        "for (const v of rootVC.view.subviews) v.nothing",
        "for (const v of [UIView.new(), UILabel.new()]) v.nothing",
        "rootVC.view.subviews.objectAtIndex(0).nothing",
        "rootVC.view.subviews[0].nothing",
        "Array.from(rootVC.view.subviews).map(v => v.nothing)",
        "[...rootVC.view.subviews].forEach(function (v) { v.nothing })",
        "let v; v = UIView.new(); v.nothing",
        "const f = () => v.nothing; let v = null; if (page) v = UIView.new(); else v = UILabel.new()",
        "for (let v = rootVC.view; v; v = v.superview) v.nothing",
        "(page ? rootVC.view : null).nothing",
    ];
    let fixture = Fixture::ios();
    assert_findings(&fixture, &on_a_view.map(|code| (code, "error UIView.nothing")));
    let others = [
        ("NSFileManager.new().syncWithCompletion(error => error.cdoe)", "error NSError.cdoe >code"),
        ("NSDate.date().nothing(); NSDate.now.nothing", "error NSDate.nothing, error NSDate.nothing"),
        ("NSString.stringWithString('a').nothing()", "error NSString.nothing"),
    ];
    assert_findings(&fixture, &others);
}

#[test]
fn a_property_that_keeps_a_delegate_alive_is_no_misspelling() {
    let start = "const table = UITable.new(), d = NSObject.new();";
    let fixture = Fixture::ios();
    for (code, expected) in [
        ("table.delegate = d; table.delegateRef = d", ""),
        ("table.dataSource = table.dataSourceHolder = d", ""),
        ("table.myDelegate = d; table.delegate = table.myDelegate", ""),
        ("table.delegate = d; table.delegate2 = d; table.delegateObject = d; table.gaugeRef = d", ""),
        ("table.delegateObject = d", "error UITable.delegateObject >delegate"),
        ("table.delegate = d; table.delgate = d", "error UITable.delgate >delegate"),
        ("table.hidden = true; table.hiddenValue = true", "error UITable.hiddenValue >hidden"),
    ] {
        assert_findings(&fixture, &[(&format!("{start} {code}"), expected)]);
    }
}

#[test]
fn a_method_must_be_called_and_a_type_must_not() {
    let cases = [
        ("UIView.alloc.init()", "error alloc.init >alloc().init"),
        ("const v = UIView.new; v.addSubview(null)", "error new.addSubview >new().addSubview"),
        ("UILabel.new.text = 'a'", "error new.text >new().text"),
        ("UIMainView.size", "error UIMainView.size >UIMainView().size"),
        ("const f = UIView.prototype.addSubview; f.call(null, 1); f.bind(f); f.name + f.length", ""),
        ("const f = rootVC.view.addSubview; if (!f.patched) f.patched = true", ""),
        ("UIView()", "error UIView >UIView.new()"),
        ("UIView({ frame: 1 })", "error UIView >UIView.new()"),
        ("UIView(rootVC.view.size)", "error UIView >UIView.new()"),
        ("NSString('a')", "error NSString >NSString.new()"),
        ("UIBarStyle(1)", "error UIBarStyle"),
        ("new UIView(); CGSize(); CGSize({ width: 1 }); UIView(interop.handleof(rootVC))", ""),
    ];
    assert_findings(&Fixture::ios(), &cases);
}

#[test]
fn a_subclass_has_its_bases_members_and_its_own() {
    let fixture = Fixture::ios();
    let wrong = [
        "UIView.extend({}).new().addSubView(null)",
        "const A = UIView.extend({ mine() {} }), B = A.extend({}); B.alloc().init().addSubView(null)",
        "class A extends UIView { #own; mine() {} }; new A().addSubView(null)",
        "const A = class extends UIView {}; A.new().addSubView(null)",
    ];
    assert_findings(&fixture, &wrong.map(|code| (code, "error UIView.addSubView >addSubview")));
    let sound = [
        "const A = UIView.extend({ init() { this.count = 1 }, get level() {} }); A.new().count + A.new().level",
        "const A = UIView.extend({ tag() {}, addSubview(a, b) {} }); A.new().tag(); A.new().addSubview(1, 2)",
        "const A = UIView.extend({}); A.newWithOwner = () => 1; A.newWithOwner(); A.new().tags = []",
        "const A = NSObject.extend({}); A.prototype.mine = () => 1; A.new().mine(); A.new().text = ''",
        "class A extends UIView { static make() {} size = 1 }; A.make(); A.ObjCProtocols = []",
        "const Base = page.any; class A extends Base {}; new A().any; class B {}; B.any",
    ];
    assert_findings(&fixture, &sound.map(|code| (code, "")));
    assert_not_blocked(&[
        "const methods = { mine() {} }; UIView.extend(methods).new().mine()",
        "UIView.extend({}).new().side = 1",
        "UIView.extend({ ...page }).new().mine()",
        "class A extends UIView { constructor(o) { super(); Object.assign(this, o) } }; new A({ a: 1 }).a",
        "class A extends UIView { ['mi' + 'ne']() {} }; new A().mine()",
    ]);
}

#[test]
fn a_pattern_reads_members() {
    let fixture = Fixture::ios();
    let wrong = [
        "const { width } = rootVC.view",
        "const { view: { width: w } } = rootVC",
        "const { view } = rootVC; view.width",
        "const [first] = rootVC.view.subviews; first.width",
        "for (const { width } of rootVC.view.subviews) {}",
        "Array.from(rootVC.view.subviews).map(({ width }) => width)",
        "let width; ({ width } = rootVC.view)",
    ];
    for code in wrong {
        let report = fixture.verify(code);
        assert_eq!(
            report.findings.iter().map(|it| &*it.symbol).collect::<Vec<_>>(),
            ["UIView.width"],
            "{code}"
        );
    }
    assert!(!fixture.verify("const { width } = UIView.new()").ok);
    assert_not_blocked(&[
        "const { size: { width }, tag, ...rest } = UIView.new(); rest.any",
        "const { width = 1, [page]: other } = UIView.new(); other.any",
        "const { glow, sheen } = UIView.new(); if (glow) return typeof glow; if (sheen !== undefined) return sheen",
        "let { view } = rootVC; view = {}; view.any; const { keys } = Object, { UIMine } = globalThis",
    ]);
}

#[test]
fn a_near_miss_of_a_protocols_method_is_a_warning() {
    let fixture = Fixture::ios();
    let select = "tableDidSelectRowAtIndexPath";
    for (name, meant) in [
        ("tableDidSelectRowAtIndexpath", select),
        ("tableDidSelectRow", select),
        ("didSelectRowAtIndexPath", select),
        ("numberOfSections", "numberOfSectionsInTable"),
        (select, ""),
        ("table", ""),
        ("reloadEverything", ""),
        ("tableDidSelectRow() {}, tableDidSelectRowAtIndexPath", ""),
    ] {
        let expected =
            if meant.is_empty() { String::new() } else { format!("warning UITableDelegate.{name} >{meant}") };
        let extended = format!("NSObject.extend({{ {name}() {{}} }}, {{ protocols: [UITableDelegate] }})");
        let methods = name.replace(',', "");
        let class = format!(
            "class A extends NSObject {{ static ObjCProtocols = [UITableDelegate]; {methods}() {{}} }}"
        );
        assert_findings(&fixture, &[(&extended, &expected), (&class, &expected)]);
    }
}

#[test]
fn dynamic_code_is_not_blocked() {
    assert_not_blocked(&[
        "Object.assign(rootVC, { mine: 1 }); rootVC.mine",
        "Object.defineProperty(UIView.prototype, 'mine', {}); rootVC.view.mine",
        "rootVC['mi' + 'ne'] = 1; rootVC.mine",
        "globalThis['UI' + 'Mine'] = 1; UIMine",
        "eval('var UIMine = 1'); UIMine",
    ]);
}

#[test]
fn a_guard_covers_only_what_depends_on_it() {
    let fixture = Fixture::ios();
    for start in [
        "if (typeof UIGlass !== 'undefined') {}",
        "if (Math.random() > 0.5)",
        "try { return 1 } catch {}",
        "try {} catch {} finally {} const out = {}; out[1] = 2;",
        "function f() { if (typeof UIGlass === 'undefined') return }",
        "for (let n = 0; n < 2; n++)",
    ] {
        assert!(!fixture.verify(&format!("{start} rootVC.nothing()")).ok, "{start}");
    }
    for code in [
        "const sheen = rootVC.view.sheen; return sheen + 1",
        "const width = rootVC.nothing.width; if (width) return",
        "const v = rootVC.view; try { v.addSubview(v) } catch {} setTimeout(() => v.nothing())",
    ] {
        assert!(!fixture.verify(code).ok, "{code}");
    }
}

#[test]
fn the_report_gives_places_in_characters() {
    let report = Fixture::ios().verify("// é\n'é😀'; UILable");
    let finding = json!({
        "severity": "error", "symbol": "UILable", "line": 2, "column": 7, "suggestion": "UILabel",
        "message": "UILable is not declared in the snippet or the SDK. Did you mean UILabel?",
    });
    assert_eq!(json!(report), json!({ "ok": false, "checked": true, "findings": [finding], "notes": [] }));
}

#[test]
fn syntax_errors_have_a_place() {
    let fixture = Fixture::ios();
    for (code, place) in
        [("1;\nconst = 2", (2, 7)), ("let a;\nlet a", (2, 5)), ("f(", (1, 3)), ("import a from 'a'", (1, 1))]
    {
        let report = fixture.verify(code);
        let finding = &report.findings[0];
        assert!(!report.ok && finding.message.starts_with("Syntax error"), "{code}");
        assert_eq!((finding.line, finding.column), place, "{code}");
    }
}

#[test]
fn macos_snippets_are_modules_without_versions() {
    let fixture = Fixture::new(Sdk::Macos, MACOS);
    let cases = [
        (
            "import os from 'node:os'; objc.import('Kit'); export default await NSWindow.new().screen.depth",
            "",
        ),
        ("NSWindow.spare().screen.detph", "error NSScreen.detph >depth"),
        ("NSScreenFor(1, null).detph; new packed_bits().mode", "error NSScreen.detph >depth"),
        ("NSBarStyle.RaisedStyle", "error NSBarStyle.RaisedStyle >Raised"),
        ("NSScreen.new().detph", "error NSScreen.detph >depth"),
        ("rootVC", "warning rootVC"),
        ("return 1", "error "),
    ];
    assert_findings(&fixture, &cases);
    assert!(fixture.verify("1").notes[0].contains("carry no versions"));
}
