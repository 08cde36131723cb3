//! Reads a package's `.d.ts` files into globals and types.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use oxc_allocator::Allocator;
use oxc_ast::ast::{
    Class, ClassElement, Expression, MethodDefinitionKind, Program, PropertyKey, Statement, TSSignature,
    TSType, TSTypeAnnotation, TSTypeName, VariableDeclarator,
};
use oxc_parser::Parser;
use oxc_span::{GetSpan, SourceType, Span};

use super::{
    model::{Declaration, Kind, Meaning, Side, TypeRef},
    repair::repair,
    version::Availability,
};

#[derive(Default)]
pub struct Declarations {
    pub globals: BTreeMap<String, Declaration>,
    pub types: BTreeMap<String, DeclaredType>,
}

#[derive(Default)]
pub struct DeclaredType {
    pub kind: Kind,
    pub parents: Vec<String>,
    pub members: BTreeMap<(Side, String), Declaration>,
}

impl Declarations {
    /// A file that does not parse fails the whole: its names would otherwise be reported as missing.
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let mut all = Self::default();
        for file in files {
            let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
            if all.add(&text).is_err() {
                all.add(&repair(&text)).with_context(|| format!("cannot parse {}", file.display()))?;
            }
        }
        Ok(all)
    }

    fn add(&mut self, text: &str) -> Result<()> {
        let allocator = Allocator::default();
        let parsed = Parser::new(&allocator, text, SourceType::d_ts()).parse();
        if parsed.panicked {
            let error = parsed.diagnostics.errors().last().context("the parser gave up")?;
            let offset = error.labels.first().map_or(0, |label| label.offset() as usize);
            bail!(
                "line {}: {}",
                text[..text.floor_char_boundary(offset)].matches('\n').count() + 1,
                error.message
            );
        }
        let mut reader = FileReader { all: self, tags: tags_by_offset(&parsed.program) };
        parsed.program.body.iter().for_each(|statement| reader.statement(statement));
        Ok(())
    }
}

fn tags_by_offset(program: &Program) -> HashMap<u32, Availability> {
    let docs = program.comments.iter().filter(|comment| comment.is_jsdoc());
    docs.map(|doc| {
        (doc.attached_to, Availability::from_doc_comment(doc.content_span().source_text(program.source_text)))
    })
    .collect()
}

struct FileReader<'d> {
    all: &'d mut Declarations,
    tags: HashMap<u32, Availability>,
}

impl FileReader<'_> {
    fn statement(&mut self, statement: &Statement) {
        let at = statement.span();
        match statement {
            Statement::ClassDeclaration(class) => self.class(class, at),
            Statement::TSInterfaceDeclaration(interface) => {
                let name = interface.id.name.as_str();
                let parents = interface.extends.iter().filter_map(|parent| plain_name(&parent.type_name));
                self.declare_type(name, Kind::Protocol).parents.extend(parents);
                self.signatures(name, Side::Instance, &interface.body.body);
            }
            Statement::TSEnumDeclaration(declared) => {
                let name = declared.id.name.as_str();
                self.declare_type(name, Kind::Enum);
                self.global(name, Meaning::Type, at);
                for case in &declared.body.members {
                    let meaning = Meaning::Value(TypeRef::Unknown);
                    self.member(name, Side::Static, &case.id.static_name(), meaning, case.span);
                }
            }
            Statement::FunctionDeclaration(function) => {
                if let Some(id) = &function.id {
                    self.global(&id.name, Meaning::Callable(type_of(function.return_type.as_deref())), at);
                }
            }
            Statement::VariableDeclaration(variables) => {
                variables.declarations.iter().for_each(|variable| self.variable(variable, at));
            }
            _ => {}
        }
    }

    fn class(&mut self, class: &Class, at: Span) {
        let Some(name) = class.id.as_ref().map(|id| id.name.as_str()) else { return };
        self.global(name, Meaning::Type, at);
        let parents = &mut self.declare_type(name, Kind::Class).parents;
        if let Some(Expression::Identifier(parent)) = class.heritage_expression() {
            parents.push(parent.name.to_string());
        }
        parents.extend(class.implements.iter().filter_map(|protocol| plain_name(&protocol.expression)));

        for element in &class.body.body {
            let (key, meaning) = match element {
                ClassElement::PropertyDefinition(property) => {
                    (&property.key, Meaning::Value(type_of(property.type_annotation.as_deref())))
                }
                ClassElement::MethodDefinition(method) => {
                    let result = type_of(method.value.return_type.as_deref());
                    match method.kind {
                        MethodDefinitionKind::Method => (&method.key, Meaning::Callable(result)),
                        MethodDefinitionKind::Get => (&method.key, Meaning::Value(result)),
                        // A setter is always declared beside its getter, which has the type that is read.
                        MethodDefinitionKind::Set | MethodDefinitionKind::Constructor => continue,
                    }
                }
                _ => continue,
            };
            let side = if element.r#static() { Side::Static } else { Side::Instance };
            self.keyed_member(name, side, key, meaning, element.span());
        }
    }

    fn variable(&mut self, variable: &VariableDeclarator, at: Span) {
        let Some(name) = variable.id.get_identifier_name() else { return };
        let name = name.as_str();
        let annotation = variable.type_annotation.as_deref();
        let meaning = match annotation.map(|annotation| &annotation.type_annotation) {
            // An iOS protocol's object, which has a `prototype`, or else a macOS enum.
            Some(TSType::TSTypeLiteral(literal)) => {
                let is_protocol = literal.members.iter().any(|member| {
                    matches!(member, TSSignature::TSPropertySignature(p) if p.key.is_specific_static_name("prototype"))
                });
                self.declare_type(name, if is_protocol { Kind::Protocol } else { Kind::Enum });
                self.signatures(name, Side::Static, &literal.members);
                Meaning::Type
            }
            Some(TSType::TSTypeReference(reference)) if matches!(&reference.type_name, TSTypeName::QualifiedName(q) if q.right.name == "StructType") =>
            {
                self.declare_type(name, Kind::Struct);
                Meaning::Type
            }
            _ => Meaning::Value(type_of(annotation)),
        };
        self.global(name, meaning, at);
    }

    fn signatures(&mut self, owner: &str, side: Side, signatures: &[TSSignature]) {
        for signature in signatures {
            let (key, meaning) = match signature {
                TSSignature::TSPropertySignature(property) => {
                    (&property.key, Meaning::Value(type_of(property.type_annotation.as_deref())))
                }
                TSSignature::TSMethodSignature(method) => {
                    (&method.key, Meaning::Callable(type_of(method.return_type.as_deref())))
                }
                _ => continue,
            };
            self.keyed_member(owner, side, key, meaning, signature.span());
        }
    }

    fn keyed_member(&mut self, owner: &str, side: Side, key: &PropertyKey, meaning: Meaning, at: Span) {
        // The generator writes a bare `readonly` for a property whose name it lost.
        if let Some(name) = key.static_name().filter(|name| name != "readonly") {
            self.member(owner, side, &name, meaning, at);
        }
    }

    fn member(&mut self, owner: &str, side: Side, name: &str, meaning: Meaning, at: Span) {
        // A quoted name can hold the index's separators. No dot reaches such a member.
        if !name.contains(char::is_whitespace) {
            let declaration = self.tagged(meaning, at);
            let members = &mut self.declare_type(owner, Kind::default()).members;
            insert_or_merge(members, (side, name.to_owned()), declaration);
        }
    }

    fn global(&mut self, name: &str, meaning: Meaning, at: Span) {
        let declaration = self.tagged(meaning, at);
        insert_or_merge(&mut self.all.globals, name.to_owned(), declaration);
    }

    fn tagged(&self, meaning: Meaning, at: Span) -> Declaration {
        Declaration(meaning, self.tags.get(&at.start).copied().unwrap_or_default())
    }

    fn declare_type(&mut self, name: &str, kind: Kind) -> &mut DeclaredType {
        let declared = self.all.types.entry(name.to_owned()).or_default();
        declared.kind = declared.kind.max(kind);
        declared
    }
}

fn insert_or_merge<K: Ord>(map: &mut BTreeMap<K, Declaration>, key: K, declaration: Declaration) {
    match map.get_mut(&key) {
        Some(known) => known.merge(declaration),
        None => drop(map.insert(key, declaration)),
    }
}

fn plain_name(name: &TSTypeName) -> Option<String> {
    match name {
        TSTypeName::IdentifierReference(id) => Some(id.name.to_string()),
        _ => None,
    }
}

fn type_of(annotation: Option<&TSTypeAnnotation>) -> TypeRef {
    annotation.map_or(TypeRef::Unknown, |annotation| type_ref(&annotation.type_annotation))
}

fn type_ref(declared: &TSType) -> TypeRef {
    match declared {
        TSType::TSThisType(_) => TypeRef::Receiver,
        TSType::TSTypeReference(reference) => match plain_name(&reference.type_name) {
            Some(name) if name == "InstanceType" => TypeRef::Receiver,
            Some(name) => TypeRef::Named(name),
            None => TypeRef::Unknown,
        },
        TSType::TSUnionType(union) => {
            let mut present = union.types.iter().filter(|option| !matches!(option, TSType::TSNullKeyword(_)));
            match (present.next(), present.next()) {
                (Some(only), None) => type_ref(only),
                _ => TypeRef::Unknown,
            }
        }
        _ => TypeRef::Unknown,
    }
}
