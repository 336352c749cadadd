//! Text for a terminal.

use coracle_api::time::{self, Timestamp};

/// Lines with aligned columns.
pub fn columns(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows = Vec::from_iter(rows);
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max();
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column).unwrap_or(0)));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn row(cells: &[&str]) -> Vec<String> {
    cells.iter().map(|cell| (*cell).to_owned()).collect()
}

/// Such as `in 364 days` or `5 minutes ago`.
pub fn relative(then: Timestamp) -> String {
    let seconds = then.as_second() - time::now().as_second();
    let units = [(365 * 86_400, "years"), (86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds.abs() >= 2 * size).unwrap_or((1, "seconds"));
    let count = seconds.abs() / size;
    if seconds > 0 { format!("in {count} {unit}") } else { format!("{count} {unit} ago") }
}
