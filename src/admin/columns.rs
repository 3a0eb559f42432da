//! Tables and quantities for a terminal.

use crate::escape::Escaped;

pub fn size(bytes: u64) -> String {
    scaled(bytes as f64, "B", [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")])
}

pub fn duration(seconds: f64) -> String {
    scaled(seconds, "s", [(86_400, "d"), (3600, "h"), (60, "min")])
}

fn scaled(value: f64, base_unit: &str, larger_units: [(u32, &str); 3]) -> String {
    match larger_units.into_iter().find(|(size, _)| value >= f64::from(*size)) {
        Some((size, unit)) => format!("{:.1} {unit}", value / f64::from(size)),
        None => format!("{} {base_unit}", value.floor()),
    }
}

pub fn table<const N: usize>(
    if_empty: &str,
    heads: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [heads.map(String::from)].into_iter().chain(rows).collect();
    if rows.len() == 1 { if_empty.into() } else { columns(rows) }
}

/// Aligns the cells. All text passes here, so this is where it is made safe for a terminal.
pub fn columns<const N: usize>(rows: Vec<[String; N]>) -> String {
    /// A longer cell pushes the rest of its own row along instead of widening every row.
    const MAX_WIDTH: usize = 48;
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| Escaped(cell).to_string())).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_WIDTH)
    });
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
