//! Keeps a snippet's outcome from flooding a model's context.

use serde_json::Value;

/// The most bytes of each field. A field that is not a string is measured as JSON.
const LIMITS: [(&str, usize); 6] = [
    ("result", 16 << 10),
    ("logs", 8 << 10),
    ("stdout", 8 << 10),
    ("stderr", 8 << 10),
    ("error", 4 << 10),
    ("stack", 4 << 10),
];

/// Cuts the fields that are too long, and gives a notice for each.
pub fn shorten(outcome: &mut Value) -> Vec<String> {
    let mut notices = Vec::new();
    for (field, limit) in LIMITS {
        let Some(value) = outcome.get_mut(field) else { continue };
        let text = match (&*value, field) {
            (Value::String(text), _) => text.clone(),
            (Value::Array(lines), "logs") => {
                lines.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n")
            }
            (other, _) => other.to_string(),
        };
        if text.len() > limit {
            let kept = format!("{}[cut]", &text[..text.floor_char_boundary(limit)]);
            *value = if field == "logs" { kept.lines().collect() } else { kept.into() };
            let (limit, length) = (limit >> 10, text.len());
            notices.push(format!(
                "`{field}` was cut to its first {limit} KiB, of {length} bytes; ask for less at once"
            ));
        }
    }
    notices
}
