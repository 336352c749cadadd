//! Sets of completion indexes, written as `1,3-5,7`.

pub struct Indexes(Vec<(i64, i64)>);

impl Indexes {
    pub fn parse(text: &str, completions: i64) -> Result<Self, String> {
        let index = |text: &str| {
            let index = text.parse().ok().filter(|index| (0..completions).contains(index));
            index.ok_or_else(|| format!("{text:?} is not an index below {completions}"))
        };
        let mut spans = Vec::<(i64, i64)>::new();
        for part in text.split(',').filter(|_| !text.is_empty()) {
            let ends = part.split_once('-');
            let (first, last) = ends.unwrap_or((part, part));
            let (first, last) = (index(first)?, index(last)?);
            if (ends.is_some() && first >= last) || spans.last().is_some_and(|(_, before)| *before >= first) {
                return Err(format!("indexes must increase, but {part:?} does not"));
            }
            spans.push((first, last));
        }
        Ok(Self(spans))
    }

    pub fn count(&self) -> i64 {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|(first, last)| {
            let reaching = other.0.partition_point(|(_, end)| end < first);
            other.0.get(reaching).is_some_and(|(start, _)| start <= last)
        })
    }
}
