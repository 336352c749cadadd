use crate::Field;

pub(crate) fn validate_spec(spec: &Field) {
    spec.at("accessModes").need();
}
