//! `eelrs browse`, in headless Chromium.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Fixture;
use super::bench::Bench;
use super::comparing::calendar;
use crate::support::target::Target;
use crate::support::{Finish, command, eelrs, installed, report};

pub(super) const OFFLINE: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1600,1000",
];

fn page_of(fixture: &Fixture, profiles: &Path, options: &[&str]) -> PathBuf {
    eelrs("browse").arg(profiles).args(options).current_dir(fixture.scratch.path()).succeed();
    fixture.scratch.join("eelrs.html")
}

/// Opens `page` at `link`, and returns the value of `scenario`, which is JavaScript. Nothing if there is no browser.
fn visit(page: &Path, link: &str, scenario: &str) -> Option<Value> {
    visit_with(&[], page, link, scenario)
}

/// The same with more `options` for the browser.
fn visit_with(options: &[&str], page: &Path, link: &str, scenario: &str) -> Option<Value> {
    if !installed("chromium", "the browser page") {
        return None;
    }
    let (driven, driver) = (page.with_extension("driven.html"), include_str!("browsing.js"));
    let script = format!("<script>{{ {driver} report(async () => {{ {scenario} }}); }}</script>");
    fs::write(&driven, fs::read_to_string(page).unwrap() + &script).unwrap();
    let mut browser = command("chromium");
    // It refuses to run as root in its sandbox.
    browser.args(OFFLINE).args((driven.metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    browser.args(options).arg("--virtual-time-budget=20000");
    browser.arg(format!("--user-data-dir={}", page.with_extension("home").display()));
    let dump = browser.arg("--dump-dom").arg(format!("file://{}{link}", driven.display())).succeed();
    let encoded = dump.split_once("RESULT ").unwrap().1.split_once(" END").unwrap().0;
    let escapes = encoded.split('%').skip(1);
    let bytes =
        escapes.flat_map(|part| [u8::from_str_radix(&part[..2], 16).unwrap()].into_iter().chain(part[2..].bytes()));
    let result: Value = serde_json::from_slice(&bytes.collect::<Vec<_>>()).unwrap();
    assert!(result.get("error").is_none(), "{result}");
    Some(result)
}

fn marks(seen: &Value, line: &str) -> bool {
    seen["code"].as_array().unwrap().iter().any(|marked| marked.as_str().unwrap().starts_with(line))
}

#[test]
fn a_choice_in_one_pane_moves_the_others() {
    let (fixture, [good, _]) = calendar(&["-O0", "-g"]);
    let page = page_of(&fixture, &good, &[]);
    let scenario = "
        type('leap');
        const matches = texts('#routines .row').length;
        press('Enter');
        const hottest = seen();
        press('j');
        const second = seen();
        clickOn('#code .row', 'return 1');
        const byLine = seen();
        press('s');
        const assembly = seen();
        type('');
        press('Escape');
        clickOn('.frame', 'days_in');
        const byFrame = seen();
        clickOn('#routines .titles button', 'routine');
        const names = texts('#routines .row .cell:nth-child(2)');
        press('m');
        press('t');
        const shares = texts('#paths .row .cell:nth-child(2)');
        return { matches, hottest, second, byLine, assembly, byFrame, names, shares, link: location.hash,
                 theme: document.documentElement.dataset.theme };";
    let Some(result) = visit(&page, "", scenario) else { return };
    let (hottest, second) = (&result["hottest"], &result["second"]);
    assert_eq!(
        [&result["matches"], &hottest["routine"], &hottest["graph"]],
        [&json!(1), &json!("is_leap"), &json!("is_leap")]
    );
    assert_eq!(
        [&hottest["count"], &second["count"], &hottest["frames"]],
        [&json!("2"), &json!("1"), &json!(["is_leap"])]
    );
    assert!(marks(hottest, "return 1") && !marks(second, "return 1") && marks(second, "return 0"), "{result}");
    let paths = report::json(eelrs("report").arg(&good).args(["--view", "paths", "--function", "is_leap"]));
    assert_eq!(hottest["blocks"], paths["paths"][0]["blocks"].as_array().unwrap().len());
    assert_eq!(result["byLine"]["code"], hottest["code"]);
    assert_eq!(paths["paths"][0]["instructions"], result["assembly"]["code"].as_array().unwrap().len());
    assert_eq!([&result["byFrame"]["graph"], &result["byFrame"]["overlap"]], [&json!("days_in"), &json!(false)]);
    assert!(result["names"].as_array().unwrap().is_sorted_by_key(|name| name.as_str()), "{result}");
    assert!(result["link"].as_str().unwrap().ends_with("metric=calls") && result["theme"] == "dark", "{result}");
    assert_eq!(result["shares"].as_array().unwrap().len(), 3);

    let linked = visit(&page, second["link"].as_str().unwrap(), "return seen();").unwrap();
    assert_eq!([&linked["graph"], &linked["code"]], [&second["graph"], &second["code"]]);
}

fn page_with_inlined_code() -> (Bench, PathBuf) {
    let bench = Bench::with(&[("a.c", super::lines::PROGRAM)]);
    bench.profile("gcc -g -O2 a.c -o a");
    bench.run("eelrs browse prof --inlined");
    let page = bench.0.join("eelrs.html");
    (bench, page)
}

#[test]
fn keys_reach_all_panes_and_back_undoes_each_choice() {
    let (_bench, page) = page_with_inlined_code();
    let scenario = "
        const steps = [everything()];
        const keys = ['J', 'l', '1', 'End', '3', 'ArrowRight', '4', 'ArrowDown', 's', '5', 'ArrowDown', 'ArrowDown', 'Enter'];
        for (const key of keys) {
            press(key);
            if (!/[0-9]/.test(key)) steps.push(everything());
        }
        const last = steps.at(-1);
        const distinct = steps.filter((step, index) => step.link !== steps[index - 1]?.link);
        const undone = [];
        while (undone.length < distinct.length - 1) undone.unshift(await back());
        return { first: steps[1], last, all: steps.length, distinct: distinct.slice(0, -1), undone };";
    let Some(result) = visit(&page, "", scenario) else { return };
    assert!(result["first"]["part"].as_str().unwrap().starts_with("mix  in work"), "{result}");
    assert!(result["undone"].as_array().unwrap().len() >= 8 && result["last"]["isZoomed"] == true, "{result}");
    assert_eq!(result["undone"], result["distinct"]);
    let reloaded = visit(&page, result["last"]["link"].as_str().unwrap(), "return everything();").unwrap();
    assert_eq!(reloaded, result["last"]);
}

#[test]
fn a_small_dark_window_has_room_and_contrast() {
    let (_bench, page) = page_with_inlined_code();
    let scenario =
        "press('j'); return { width: innerWidth, clipped: clipped(), contrast: leastContrast(), isDark: isDark() };";
    for (scheme, is_dark) in [(0, true), (1, false)] {
        let options = ["--window-size=1100,700", &format!("--blink-settings=preferredColorScheme={scheme}")];
        let Some(result) = visit_with(&options, &page, "", scenario) else { return };
        assert_eq!(
            [&result["width"], &result["clipped"], &result["isDark"]],
            [&json!(1100), &json!([]), &json!(is_dark)]
        );
        assert!(result["contrast"].as_f64() > Some(4.0), "{result}");
    }
}

#[test]
fn a_comparison_opens_at_its_first_finding() {
    let (fixture, [_, bad]) = calendar(&["-O0", "-g"]);
    let scenario = "
        const first = { ...seen(), finding: texts('#finding .cell')[0], fresh: texts('#code .only-b .cell:nth-child(3)') };
        press('n');
        return { first, next: texts('#findings .chosen .cell')[0] };";
    let Some(result) = visit(&page_of(&fixture, &bad, &["--baseline", "good"]), "", scenario) else { return };
    let first = &result["first"];
    assert_eq!(
        [&first["graph"], &first["finding"], &first["fresh"]],
        [&json!("is_leap"), &json!("if (year % 100 == 0)"), &json!(["9"])]
    );
    assert_eq!(result["next"], "2");
}

#[test]
fn markup_in_a_symbol_stays_text_in_every_mode() {
    const NAME: &str = "</script><img><!--<script>";
    for mode in ["paths,context", "paths", "context"] {
        let fixture = Fixture::correlated();
        command(Target::host().tool("objcopy"))
            .arg(format!("--redefine-sym=pick={NAME}"))
            .arg(&fixture.original)
            .succeed();
        let page = page_of(&fixture, &fixture.profile(&["--mode", mode]), &[]);
        let scenario = "clickOn('#routines .row', 'img'); return { ...seen(), images: all('img').length };";
        let Some(result) = visit(&page, "", scenario) else { return };
        assert_eq!([&result["routine"], &result["graph"], &result["images"]], [&json!(NAME), &json!(NAME), &json!(0)]);
    }
}
