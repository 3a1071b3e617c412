//! A `.proto` file, for its messages' names and for reading one without a generated type.

use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use protox::file::{File, FileResolver, GoogleFileResolver};
use serde_json::Value;

use crate::frame::Path;
use crate::schema::Schema;

/// A fetched file has no name of its own.
const ROOT: &str = "(schema).proto";

/// Reading into a prost type needs nothing of the text, so a text that cannot be compiled here
/// fails only what needs it.
pub(crate) struct ProtoFile {
    schema: Schema,
    outline: OnceLock<Result<FileDescriptorProto, String>>,
    pool: OnceLock<Result<DescriptorPool, String>>,
}

impl ProtoFile {
    pub(crate) fn new(schema: &Schema) -> Self {
        Self {
            schema: schema.clone(),
            outline: OnceLock::new(),
            pool: OnceLock::new(),
        }
    }

    /// The file alone, with its imports unresolved.
    fn outline(&self) -> Result<&FileDescriptorProto, String> {
        let parse = || {
            let file = open(ROOT, &self.schema.text).map_err(invalid)?;
            let is_text = file.source().is_some();
            let mut outline = FileDescriptorProto::from(file);
            if is_text {
                without_map_entries(&mut outline.message_type);
            }
            Ok(outline)
        };
        self.outline
            .get_or_init(parse)
            .as_ref()
            .map_err(Clone::clone)
    }

    pub(crate) fn name_at(&self, path: &[usize]) -> Result<String, String> {
        let file = self.outline()?;
        let (mut names, mut level) = (Vec::from_iter(file.package.as_deref()), &file.message_type);
        names.retain(|package| !package.is_empty());
        for &index in path {
            let message = level.get(index);
            let missing = || format!("the Protobuf schema has no message at the indexes {path:?}");
            let message = message.ok_or_else(missing)?;
            names.push(message.name());
            level = &message.nested_type;
        }
        Ok(names.join("."))
    }

    /// The place of the message called `name`, or else of the first.
    pub(crate) fn path_of(&self, name: Option<&str>) -> Result<Path, String> {
        let file = self.outline()?;
        let Some(name) = name else {
            return Ok(Path::from_slice(&[0]));
        };
        let in_package = name.strip_prefix(&format!("{}.", file.package()));
        let mut level = &file.message_type;
        let find = |part| {
            let (index, message) = (level.iter().enumerate()).find(|(_, it)| it.name() == part)?;
            level = &message.nested_type;
            Some(index)
        };
        let path: Option<Path> = in_package.unwrap_or(name).split('.').map(find).collect();
        path.ok_or_else(|| format!("the Protobuf schema has no message `{name}`"))
    }

    pub(crate) fn descriptor_at(&self, path: &[usize]) -> Result<MessageDescriptor, String> {
        let name = self.name_at(path)?;
        let pool = self.pool.get_or_init(|| {
            let mut compiler = protox::Compiler::with_file_resolver(Imports(self.schema.clone()));
            Ok(compiler.open_file(ROOT).map_err(invalid)?.descriptor_pool())
        });
        let message = pool
            .as_ref()
            .map_err(Clone::clone)?
            .get_message_by_name(&name);
        message.ok_or_else(|| format!("the Protobuf schema has no message `{name}`"))
    }
}

/// Indexes count the messages that a text declares, and not those that its parser makes for `map`
/// fields. In a descriptor they count both.
fn without_map_entries(level: &mut Vec<DescriptorProto>) {
    level.retain(|message| !message.options.as_ref().is_some_and(|it| it.map_entry()));
    for message in level {
        without_map_entries(&mut message.nested_type);
    }
}

/// Protobuf's JSON form, with the schema's field names and with default values.
pub(crate) fn to_json(message: &MessageDescriptor, body: &[u8]) -> Result<Value, alo::BoxError> {
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .skip_default_fields(false)
        .stringify_64_bit_integers(false);
    let message = DynamicMessage::decode(message.clone(), body)?;
    Ok(message.serialize_with_options(serde_json::value::Serializer, &options)?)
}

/// A registry takes a file as text, or as a descriptor in Base64, which no text is.
fn open(name: &str, text: &str) -> Result<File, protox::Error> {
    let Ok(descriptor) = BASE64_STANDARD.decode(text) else {
        return File::from_source(name, text);
    };
    let file = File::decode_file_descriptor_proto(&descriptor[..]).map_err(protox::Error::new)?;
    Ok(File::from_file_descriptor_proto(FileDescriptorProto {
        name: Some(name.to_owned()),
        ..file.into()
    }))
}

fn invalid(cause: protox::Error) -> String {
    // Its `Debug` form has the line and the column.
    format!("cannot use the Protobuf schema: {cause:?}")
}

/// Never reads a file from the disk.
struct Imports(Schema);

impl FileResolver for Imports {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == ROOT {
            return open(name, &self.0.text);
        }
        GoogleFileResolver::new().open_file(name).or_else(|_| {
            let mut known = self.0.dependencies().into_iter();
            if let Some(import) = known.rfind(|reference| reference.name == name) {
                return open(name, &import.schema.text);
            }
            let text = built_in(name).ok_or_else(|| protox::Error::file_not_found(name))?;
            File::from_source(name, &text)
        })
    }
}

/// The files beside `google/protobuf` that Confluent's serializers expect every party to have, and
/// so leave out of a schema's references.
fn built_in(name: &str) -> Option<String> {
    let declarations = match name {
        "confluent/meta.proto" => {
            r#"import "google/protobuf/descriptor.proto";
            message Meta { string doc = 1; map<string, string> params = 2;
            repeated string tags = 3; repeated Rule rules = 4; }
            message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
            extend google.protobuf.FileOptions { Meta file_meta = 1088; }
            extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
            extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
            extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
            extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#
        }
        "confluent/type/decimal.proto" => {
            "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"
        }
        "confluent/type/variant.proto" => {
            "message Variant { bytes metadata = 1; bytes value = 2; }"
        }
        "confluent/types/decimal.proto" => r#"import public "confluent/type/decimal.proto";"#,
        "google/type/calendar_period.proto" => {
            "enum CalendarPeriod { CALENDAR_PERIOD_UNSPECIFIED = 0; DAY = 1; WEEK = 2;
            FORTNIGHT = 3; MONTH = 4; QUARTER = 5; HALF = 6; YEAR = 7; }"
        }
        "google/type/color.proto" => {
            r#"import "google/protobuf/wrappers.proto";
            message Color { float red = 1; float green = 2; float blue = 3;
            google.protobuf.FloatValue alpha = 4; }"#
        }
        "google/type/date.proto" => {
            "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"
        }
        "google/type/datetime.proto" => {
            r#"import "google/protobuf/duration.proto";
            message DateTime { int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4;
            int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
            oneof time_offset { google.protobuf.Duration utc_offset = 8;
            TimeZone time_zone = 9; } }
            message TimeZone { string id = 1; string version = 2; }"#
        }
        "google/type/dayofweek.proto" => {
            "enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2;
            WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5; SATURDAY = 6; SUNDAY = 7; }"
        }
        "google/type/decimal.proto" => "message Decimal { string value = 1; }",
        "google/type/expr.proto" => {
            "message Expr { string expression = 1; string title = 2; string description = 3;
            string location = 4; }"
        }
        "google/type/fraction.proto" => {
            "message Fraction { int64 numerator = 1; int64 denominator = 2; }"
        }
        "google/type/interval.proto" => {
            r#"import "google/protobuf/timestamp.proto";
            message Interval { google.protobuf.Timestamp start_time = 1;
            google.protobuf.Timestamp end_time = 2; }"#
        }
        "google/type/latlng.proto" => {
            "message LatLng { double latitude = 1; double longitude = 2; }"
        }
        "google/type/localized_text.proto" => {
            "message LocalizedText { string text = 1; string language_code = 2; }"
        }
        "google/type/money.proto" => {
            "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"
        }
        "google/type/month.proto" => {
            "enum Month { MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3;
            APRIL = 4; MAY = 5; JUNE = 6; JULY = 7; AUGUST = 8; SEPTEMBER = 9; OCTOBER = 10;
            NOVEMBER = 11; DECEMBER = 12; }"
        }
        "google/type/phone_number.proto" => {
            "message PhoneNumber { message ShortCode { string region_code = 1;
            string number = 2; } oneof kind { string e164_number = 1;
            ShortCode short_code = 2; } string extension = 3; }"
        }
        "google/type/postal_address.proto" => {
            "message PostalAddress { int32 revision = 1; string region_code = 2;
            string language_code = 3; string postal_code = 4; string sorting_code = 5;
            string administrative_area = 6; string locality = 7; string sublocality = 8;
            repeated string address_lines = 9; repeated string recipients = 10;
            string organization = 11; }"
        }
        "google/type/quaternion.proto" => {
            "message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }"
        }
        "google/type/timeofday.proto" => {
            "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3;
            int32 nanos = 4; }"
        }
        _ => return None,
    };
    let package = name.rsplit_once('/')?.0.replace('/', ".");
    Some(format!(
        r#"syntax = "proto3"; package {package}; {declarations}"#
    ))
}
