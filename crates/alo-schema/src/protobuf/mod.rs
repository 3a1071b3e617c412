//! A `.proto` file, for its messages' names and for reading one without a generated type.

mod built_in;
mod json;
mod options;

use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto};
use prost_reflect::{DescriptorPool, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use self::built_in::built_in;
pub(crate) use self::json::to_json;
use self::options::strip_custom_options;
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

impl Imports {
    fn find(&self, name: &str) -> Result<File, protox::Error> {
        if name == ROOT {
            return open(name, &self.0.text);
        }
        if let Some(import) = self.0.imports().iter().find(|it| it.name == name) {
            return open(name, &import.schema.text);
        }
        let text = built_in(name).ok_or_else(|| protox::Error::file_not_found(name))?;
        File::from_source(name, &text)
    }
}

impl FileResolver for Imports {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        GoogleFileResolver::new().open_file(name).or_else(|_| {
            let mut file = self.find(name)?.into();
            strip_custom_options(&mut file);
            Ok(File::from_file_descriptor_proto(file))
        })
    }
}
