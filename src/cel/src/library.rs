//! The names that Kubernetes declares for CEL.

use crate::Sort;

/// Types and namespaces of functions, which appear where a variable could.
pub const GLOBALS: &str = "bool bytes double int list map null_type optional_type string type uint \
    cidr format google ip kubernetes net optional sets strings lists";

/// Functions and methods, by their result.
const FUNCTIONS: &[(Sort, &str)] = &[
    (
        Sort::Bool,
        "bool contains endsWith matches startsWith hasValue equivalent intersects isSorted isURL isQuantity isInteger \
         isGreaterThan isLessThan isIP isCIDR isCanonical isUnspecified isLoopback isLinkLocalMulticast \
         isLinkLocalUnicast isGlobalUnicast containsIP containsCIDR isSemver allowed errored",
    ),
    (
        Sort::Number,
        "int uint double size indexOf lastIndexOf getDate getDayOfMonth getDayOfWeek getDayOfYear getFullYear getHours \
         getMilliseconds getMinutes getMonth getSeconds asInteger asApproximateFloat compareTo sign family \
         prefixLength major minor patch",
    ),
    (
        Sort::String,
        "string charAt format join lowerAscii upperAscii quote replace substring trim find getScheme getHost \
         getHostname getPort getEscapedPath reason error",
    ),
    (Sort::List, "split findAll distinct flatten range slice sort"),
    (Sort::Dyn, "dyn"),
    (
        Sort::Unknown,
        "bytes duration timestamp type of ofNonZeroValue none or orValue value unwrap unwrapOpt first last min max sum \
         reverse url getQuery quantity add sub ip cidr masked semver named validate dns1123Label dns1123Subdomain \
         dns1035Label qualifiedName dns1123LabelPrefix dns1123SubdomainPrefix dns1035LabelPrefix labelValue uri uuid \
         byte date datetime path group serviceAccount resource subresource namespace name check fieldSelector \
         labelSelector",
    ),
];

/// The macros that the parser leaves as calls: their names, how many variables each binds, and their result.
const BINDERS: &[(&str, usize, Sort)] = &[
    ("all exists existsOne exists_one", 2, Sort::Bool),
    ("transformList", 2, Sort::List),
    ("transformMap transformMapEntry", 2, Sort::Map),
    ("sortBy", 1, Sort::List),
    ("optMap optFlatMap bind", 1, Sort::Unknown),
];

pub fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|own| own == name)
}

pub fn result_of(function: &str) -> Option<Sort<'static>> {
    FUNCTIONS.iter().find(|(_, names)| lists(names, function)).map(|(result, _)| *result)
}

pub fn binder(function: &str) -> Option<(usize, Sort<'static>)> {
    BINDERS.iter().find(|(names, ..)| lists(names, function)).map(|(_, variables, result)| (*variables, *result))
}
