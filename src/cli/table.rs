//! Aligned, coloured rows for `scan`, `test` and `doctor`.

use std::fmt::Write as _;
use std::io::Write as _;

use anstyle::{AnsiColor, Style};

use crate::text::plain;

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const QUIET: Style = Style::new().dimmed();
const HEADING: Style = Style::new().bold();

/// The widest a column gets. A longer cell shifts only the rest of its own row.
const MAX_WIDTH: usize = 52;

pub struct Table(Vec<Row>);

struct Row {
    /// For the first cell.
    style: Style,
    cells: Vec<String>,
    remark: String,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let mut table = Self(Vec::new());
        table.row(HEADING, headings, "");
        table
    }

    /// Adds a row, with `remark` on a line below it. Any of the text may be hostile.
    pub fn row(&mut self, style: Style, cells: &[&str], remark: &str) {
        self.0.push(Row { style, cells: cells.iter().map(plain).collect(), remark: plain(remark) });
    }

    pub fn print(&self, summary: &str) {
        let width = |column: usize| {
            let lengths =
                self.0.iter().filter_map(|row| Some(row.cells.get(column)?.chars().count()));
            lengths.max().unwrap_or_default().min(MAX_WIDTH) + 2
        };
        let widths: Vec<_> = (0..self.0[0].cells.len()).map(width).collect();
        let mut text = String::new();
        for (index, Row { style, cells, remark }) in self.0.iter().enumerate() {
            for (column, cell) in cells.iter().enumerate() {
                let style = if index == 0 || column == 0 { *style } else { Style::new() };
                let gap = widths[column].saturating_sub(cell.chars().count()).max(2);
                let gap = if column + 1 < cells.len() { gap } else { 0 };
                let _ = write!(text, "{style}{cell}{style:#}{:gap$}", "");
            }
            text.push('\n');
            // Neighbours with the same remark share it.
            if !remark.is_empty() && self.0.get(index + 1).is_none_or(|next| next.remark != *remark)
            {
                let _ = writeln!(text, "{:1$}{QUIET}{remark}{QUIET:#}", "", widths[0]);
            }
        }
        // A closed stdout must not change the exit status.
        let _ = writeln!(anstream::stdout(), "{text}{summary}");
    }
}
