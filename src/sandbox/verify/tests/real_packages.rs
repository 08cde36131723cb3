//! Against the pinned packages, which these tests fetch with npm.

use std::collections::HashSet;
use std::fs;

use tempfile::TempDir;

use super::fixture::{summary, verify};
use crate::sandbox::Sdk;
use crate::sandbox::package::{Package, Pin, declaration_files};
use crate::sandbox::verify::{Checker, Severity};

/// The verdicts are model-labelled.
#[test]
#[ignore = "fetches the declaration packages with npm"]
fn typical_snippets_get_their_verdicts() {
    let alert = "const sheet = UIAlertController.alertControllerWithTitleMessagePreferredStyle('Hi', '', \
        UIAlertControllerStyle.Alert); sheet.addAction(UIAlertAction.actionWithTitleStyleHandler('OK', \
        UIAlertActionStyle.Default, null)); rootVC.presentViewControllerAnimatedCompletion(sheet, true, null)";
    let cache = TempDir::new().unwrap();
    let findings = |sdk, target: Option<&str>, code| {
        let target = target.map(|target| target.parse().unwrap());
        let report = verify(code, target, &Package { sdk, folder: None }, cache.path()).unwrap();
        assert!(report.checked, "{:?}", report.notes);
        summary(&report)
    };
    for (target, code, expected) in [
        ("18.0", "return UIDevice.currentDevice.systemVersion", ""),
        ("18.0", "return NSLocale.currentLocale.localeIdentifier", ""),
        ("18.0", alert, ""),
        (
            "18.0",
            "const f = NSNumberFormatter.new(); f.numberStyle = NSNumberFormatterStyle.CurrencyStyle",
            "",
        ),
        (
            "18.0",
            "return NSNumberFormatterStyle.Currency",
            "error NSNumberFormatterStyle.Currency >CurrencyStyle",
        ),
        ("18.0", "return UIFooBar.new()", "error UIFooBar >UIToolbar"),
        ("18.0", "return UIDevice.currentDevice.osVersion", "error UIDevice.osVersion"),
        ("18.0", "return UIGlassEffect.effectWithStyle(0)", "error UIGlassEffect @26.0"),
        ("26.0", "return UIGlassEffect.effectWithStyle(0)", ""),
        (
            "16.4",
            "return UIContentUnavailableConfiguration.emptyConfiguration()",
            "error UIContentUnavailableConfiguration @17.0",
        ),
        ("18.0", "return UIApplication.sharedApplication.keyWindow", "warning UIApplication.keyWindow"),
        ("18.0", "return rootVC.view.cornerConfiguration", ""),
        (
            "18.0",
            "const v = rootVC.view; if (!v) return 0; return UIColor.red",
            "error UIColor.red >redColor",
        ),
        (
            "18.0",
            "const w = rootVC.view.window; if (!w) throw 1; return UIGlassEffect.new()",
            "error UIGlassEffect @26.0",
        ),
        ("18.0", "FileManager.default", "error FileManager >NSFileManager"),
        ("18.0", "UIView.new().isHidden = true", "error UIView.isHidden >hidden"),
        ("18.0", "UIColor.colorWithRedGreenBlueAlpha(1, 0, 0)", "error UIColor.colorWithRedGreenBlueAlpha"),
        ("18.0", "UIDevice.currentDevice.systemVersion()", "error UIDevice.systemVersion"),
        ("18.0", "stage.addSubview(UILabel.new())", "error stage.addSubview >stage.ios.addSubview"),
        ("18.0", "for (const v of rootVC.view.subviews) v.frobnicate()", "error UIView.frobnicate"),
        ("18.0", "NSDate.date().frobnicate()", "error NSDate.frobnicate"),
        ("18.0", "NSString.stringWithString('a').frobnicate()", "error NSString.frobnicate"),
        ("18.0", "NSFileManager.defaultManager.contentsOfDirectoryAtPathError('/')", ""),
        (
            "18.0",
            "if (parseFloat(UIDevice.currentDevice.systemVersion) < 26) return; UIGlassEffect.new()",
            "",
        ),
        ("18.0", "if (rootVC.view.cornerConfiguration) UICornerConfiguration.capsuleConfiguration()", ""),
        ("18.0", "const t = UITableView.new(), d = NSObject.new(); t.delegate = d; t.delegateRef = d", ""),
        ("18.0", "UIView.alloc.init()", "error alloc.init >alloc().init"),
        (
            "18.0",
            "AVAudioSession.sharedInstance.setActiveError(true)",
            "error sharedInstance.setActiveError >sharedInstance().setActiveError",
        ),
        ("18.0", "UIView()", "error UIView >UIView.new()"),
        ("18.0", "UIView.extend({}).new().addSubView(null)", "error UIView.addSubView >addSubview"),
        ("18.0", "const { width } = UIScreen.mainScreen.bounds", "error CGRect.width"),
        (
            "18.0",
            "NSObject.extend({ tableViewDidSelectRowAt() {} }, { protocols: [UITableViewDelegate] })",
            "warning UITableViewDelegate.tableViewDidSelectRowAt >tableViewDidSelectRowAtIndexPath",
        ),
        ("18.0", "rootVC.view.myTag = 1; return NSOrderedAscending", ""),
    ] {
        assert_eq!(findings(Sdk::Ios, Some(target), code), expected, "{code}");
    }
    assert_eq!(
        findings(Sdk::Macos, None, "export default NSNumberFormatterStyle.CurrencyStyle"),
        "error NSNumberFormatterStyle.CurrencyStyle >Currency"
    );
}

#[test]
#[ignore = "fetches the declaration packages with npm"]
fn sampled_ios_calls_pass_and_fail_when_misspelt() {
    assert_sample(Sdk::Ios);
}

#[test]
#[ignore = "fetches the declaration packages with npm"]
fn sampled_macos_calls_pass_and_fail_when_misspelt() {
    assert_sample(Sdk::Macos);
}

fn assert_sample(sdk: Sdk) {
    let (folder, cache) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    Pin::of(sdk).fetch(folder.path(), &|| Ok(())).unwrap();
    let files = declaration_files(folder.path()).unwrap();
    let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let words: HashSet<&str> = text.split(|c| !is_name_char(c)).collect();
    let checker =
        Checker::new(Package { sdk, folder: Some(folder.path().to_owned()) }, cache.path().to_owned());

    let mut random = fastrand::Rng::with_seed(1000);
    let sample = random.choose_multiple(calls(&text), 1000);
    assert_eq!(sample.len(), 1000);
    let mut wrong = Vec::new();
    for SampleCall { before, name } in sample {
        let report_on =
            |name: &str| checker.check(&format!("{before}{name}(...[])"), "26.5".parse().ok()).unwrap();
        if !report_on(name).ok {
            wrong.push(format!("false error: {before}{name}"));
        }
        let typo = std::iter::repeat_with(|| misspell(name, &mut random))
            .find(|typo| !words.contains(&**typo))
            .unwrap();
        let report = report_on(&typo);
        if !report
            .findings
            .iter()
            .any(|found| found.severity == Severity::Error && found.symbol.ends_with(&typo))
        {
            wrong.push(format!("not caught: {before}{typo}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

struct SampleCall<'t> {
    before: String,
    name: &'t str,
}

/// Every public method of a class, and every function with a framework prefix. The text is read line by
/// line, so that the sample does not inherit the mistakes of the index's own reader.
fn calls(text: &str) -> Vec<SampleCall<'_>> {
    let mut calls = Vec::new();
    let mut class = None;
    for line in text.lines() {
        if let Some(rest) = line.strip_prefix("declare class ") {
            class = rest.split(|c| !is_name_char(c)).next();
        } else if line.starts_with('}') {
            class = None;
        } else if let Some(name) = line.strip_prefix("declare function ").and_then(called_name) {
            if name.bytes().take(3).all(|byte| byte.is_ascii_uppercase()) && name.contains(char::is_lowercase)
            {
                calls.push(SampleCall { before: String::new(), name });
            }
        } else if let Some(class) = class {
            let (before, rest) = match line.trim_start().strip_prefix("static ") {
                Some(rest) => (format!("{class}."), rest),
                None => (format!("const it = {class}.alloc(); it."), line.trim_start()),
            };
            calls.extend(
                called_name(rest)
                    .filter(|name| *name != "constructor")
                    .map(|name| SampleCall { before, name }),
            );
        }
    }
    calls
}

fn called_name(declaration: &str) -> Option<&str> {
    let (name, rest) = declaration.split_at(declaration.find(|c| !is_name_char(c))?);
    (name.starts_with(char::is_alphabetic) && rest.starts_with(['(', '<'])).then_some(name)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Adds, drops or changes a letter, after the first three.
fn misspell(name: &str, random: &mut fastrand::Rng) -> String {
    let (start, rest) = name.split_at(random.usize(name.len().min(3)..=name.len()));
    let without_next = rest.get(1..).unwrap_or_default();
    match random.u8(..3) {
        0 => format!("{start}{}{rest}", random.lowercase()),
        1 => format!("{start}{without_next}"),
        _ => format!("{start}{}{without_next}", random.lowercase()),
    }
}
