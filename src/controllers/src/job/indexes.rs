//! Sets of completion indexes, written as `1,3-5,7`.

use std::collections::BTreeMap;
use std::fmt;

/// The last index of each span, by its first. Spans never touch.
#[derive(Clone, Default)]
pub struct Indexes(BTreeMap<i64, i64>);

impl Indexes {
    /// Leaves out what is unreadable, or not below `completions`.
    pub fn parse(text: &str, completions: i64) -> Self {
        let mut all = Self::default();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            if let (Ok(first), Ok(last)) = (first.parse(), last.parse::<i64>()) {
                all.add_span(first, last.min(completions - 1));
            }
        }
        all
    }

    fn add_span(&mut self, mut first: i64, mut last: i64) {
        if first > last {
            return;
        }
        while let Some((&start, &end)) = self.0.range(..=last + 1).next_back().filter(|(_, end)| **end + 1 >= first) {
            self.0.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.0.insert(first, last);
    }

    pub fn add(&mut self, index: i64) {
        self.add_span(index, index);
    }

    pub fn contains(&self, index: i64) -> bool {
        self.0.range(..=index).next_back().is_some_and(|(_, last)| *last >= index)
    }

    pub fn count(&self) -> i64 {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub fn count_shared(&self, other: &Self) -> i64 {
        let shared = |(first, last): (&i64, &i64)| {
            let near = other.0.range(..=last).rev().take_while(|(_, end)| *end >= first);
            near.map(|(start, end)| end.min(last) - start.max(first) + 1).sum::<i64>()
        };
        self.0.iter().map(shared).sum()
    }

    /// The indexes below `completions` that are not in the set, lowest first.
    pub fn gaps(&self, completions: i64) -> impl Iterator<Item = i64> {
        let starts = [0].into_iter().chain(self.0.values().map(|last| last + 1));
        starts.zip(self.0.keys().copied().chain([completions])).flat_map(|(start, end)| start..end)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let span = |(first, last): (&i64, &i64)| match last - first {
            0 => first.to_string(),
            1 => format!("{first},{last}"),
            _ => format!("{first}-{last}"),
        };
        out.write_str(&self.0.iter().map(span).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_merge_and_end_at_the_completions() {
        let mut set = Indexes::parse("0,2-3,6,7,9-20,x", 11);
        set.add(1);
        assert_eq!((set.to_string().as_str(), set.count()), ("0-3,6,7,9,10", 8));
        assert_eq!(Vec::from_iter(set.gaps(12)), [4, 5, 8, 11]);
        assert_eq!(set.count_shared(&Indexes::parse("3-6,10", 11)), 3);
    }
}
