//! The functions that Kubernetes declares, read from `signatures.txt`.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Sort;
use crate::tree::Style;

pub struct Signature {
    style: Style,
    parameters: Vec<Template>,
    result: Template,
    pub price: &'static str,
}

/// A type in which some parts are left open.
enum Template {
    Plain(Sort<'static>),
    Open(usize),
    Optional(Box<Template>),
    List(Box<Template>),
    Map(Box<Template>, Box<Template>),
}

/// What the open parts have turned out to be.
type Filled<'a> = [Option<Sort<'a>>; 2];

static ALL: LazyLock<HashMap<&str, Vec<Signature>>> = LazyLock::new(|| {
    let mut all = HashMap::<_, Vec<_>>::new();
    for line in include_str!("signatures.txt").lines().filter(|line| !line.starts_with('#')) {
        let (line, choices) = line.split_once(" for ").unwrap_or((line, ""));
        let Some((names, (parameters, rest))) =
            line.split_once(" (").and_then(|(names, rest)| Some((names, rest.split_once(") ")?)))
        else {
            continue;
        };
        let (result, price) = rest.split_once(' ').unwrap_or((rest, ""));
        for (name, choice) in names.split(' ').flat_map(|name| choices.split(' ').map(move |choice| (name, choice))) {
            let (name, style) = name.strip_prefix('.').map_or((name, Style::Function), |name| (name, Style::Method));
            let parameters = parameters.split_whitespace().map(|text| Template::parse(text, choice)).collect();
            let result = Template::parse(result, choice);
            all.entry(name).or_default().push(Signature { style, parameters, result, price });
        }
    }
    all
});

pub fn named(name: &str) -> Option<&'static [Signature]> {
    ALL.get(name).map(Vec::as_slice)
}

impl Signature {
    /// The type of the result, if it takes such arguments.
    pub fn apply<'a>(&self, style: Style, arguments: &[Sort<'a>]) -> Option<Sort<'a>> {
        let mut filled = Filled::default();
        let fits = style == self.style
            && arguments.len() == self.parameters.len()
            && self.parameters.iter().zip(arguments).all(|(parameter, given)| parameter.takes(given, &mut filled));
        fits.then(|| self.result.fill(&filled))
    }
}

impl Template {
    fn parse(text: &'static str, choice: &'static str) -> Self {
        let inner = |text| Box::new(Self::parse(text, choice));
        if let Some(rest) = text.strip_prefix('?') {
            return Self::Optional(inner(rest));
        } else if let Some(rest) = text.strip_prefix("[]") {
            return Self::List(inner(rest));
        } else if let Some((key, value)) = text.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
            return Self::Map(inner(key), inner(value));
        }
        Self::Plain(match text {
            "A" => return Self::Open(0),
            "B" => return Self::Open(1),
            "T" => return Self::parse(choice, ""),
            "bool" => Sort::Bool,
            "int" => Sort::Int,
            "uint" => Sort::Uint,
            "double" => Sort::Double,
            "string" => Sort::String,
            "bytes" => Sort::Bytes,
            "duration" => Sort::Duration,
            "timestamp" => Sort::Timestamp,
            "type" => Sort::Type,
            "dyn" => Sort::Dyn,
            name => Sort::Opaque(name),
        })
    }

    fn takes<'a>(&self, given: &Sort<'a>, filled: &mut Filled<'a>) -> bool {
        match (self, given) {
            (Self::Open(index), _) => {
                let joined = filled[*index].as_ref().map_or(Some(given.clone()), |earlier| earlier.join(given));
                joined.map(|sort| filled[*index] = Some(sort)).is_some()
            }
            (Self::Plain(sort), _) => given.join(sort).is_some(),
            (Self::Optional(own), Sort::Optional(inner)) | (Self::List(own), Sort::List(inner)) => {
                own.takes(inner, filled)
            }
            (Self::Map(own_key, own_value), Sort::Map(key, value)) => {
                own_key.takes(key, filled) && own_value.takes(value, filled)
            }
            (Self::Optional(own) | Self::List(own), Sort::Unknown) => own.takes(given, filled),
            (Self::Optional(_), Sort::Null) => true,
            _ => given.is_vague(),
        }
    }

    fn fill<'a>(&self, filled: &Filled<'a>) -> Sort<'a> {
        match self {
            Self::Plain(sort) => sort.clone(),
            Self::Open(index) => filled[*index].clone().unwrap_or(Sort::Unknown),
            Self::Optional(inner) => Sort::optional(inner.fill(filled)),
            Self::List(item) => Sort::list(item.fill(filled)),
            Self::Map(key, value) => Sort::map(key.fill(filled), value.fill(filled)),
        }
    }
}
