//! Reads a package's `.d.ts` files into globals and types.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use oxc_allocator::Allocator;
use oxc_ast::ast::{
    Class, ClassElement, Expression, FormalParameters, MethodDefinitionKind, Program, PropertyKey, Statement,
    TSSignature, TSType, TSTypeAnnotation, TSTypeName, VariableDeclarator,
};
use oxc_parser::Parser;
use oxc_span::{GetSpan, SourceType, Span};
use oxc_syntax::keyword::is_reserved_keyword;

use super::Availability;
use super::index::{Arity, Declaration, Meaning, NameKind, Side, Signature, TypeRef};
use super::runtime::IOS_DECLARATIONS;
use crate::sandbox::Sdk;

/// The root class of the macOS bridge. It is declared in another package, and adds no SDK members.
const BRIDGE_ROOT: &str = "NativeObject";

#[derive(Default)]
pub struct Declarations {
    pub globals: BTreeMap<String, Declaration>,
    pub types: BTreeMap<String, DeclaredType>,
}

#[derive(Default)]
pub struct DeclaredType {
    pub kind: NameKind,
    pub parents: Vec<String>,
    pub members: BTreeMap<(Side, String), Declaration>,
}

impl Declarations {
    /// A file that does not parse fails the whole: its names would otherwise be reported as missing.
    pub fn read(files: &[PathBuf], sdk: Sdk) -> Result<Self> {
        let mut all = Self::default();
        for file in files {
            let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
            if all.add(&text).is_err() {
                all.add(&repair(&text)).with_context(|| format!("cannot parse {}", file.display()))?;
            }
        }
        ensure!(!all.globals.is_empty(), "the package declares nothing");
        if sdk == Sdk::Ios {
            all.add(IOS_DECLARATIONS)?;
        }
        Ok(all)
    }

    /// The type itself, then what it extends and implements, nearest first.
    pub fn ancestry(&self, name: &str) -> Vec<String> {
        let mut ancestry = vec![name.to_owned()];
        let mut next = 0;
        while let Some(current) = ancestry.get(next) {
            for parent in self.types.get(current).into_iter().flat_map(|declared| &declared.parents) {
                if parent != BRIDGE_ROOT && !ancestry.contains(parent) {
                    ancestry.push(parent.clone());
                }
            }
            next += 1;
        }
        ancestry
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
        let mut reader = FileReader { all: self, source: text, tags: tags_by_offset(&parsed.program) };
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
    source: &'d str,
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
                self.declare_type(name, NameKind::Protocol).parents.extend(parents);
                self.signatures(name, Side::Instance, &interface.body.body);
            }
            Statement::TSEnumDeclaration(declared) => {
                let name = declared.id.name.as_str();
                self.declare_type(name, NameKind::Enum);
                self.global(name, Meaning::Type, at);
                for case in &declared.body.members {
                    let meaning = Meaning::Value(TypeRef::Named("number".into()));
                    self.member(name, Side::Static, &case.id.static_name(), meaning, case.span);
                }
            }
            Statement::FunctionDeclaration(declared) => {
                if let Some(id) = &declared.id {
                    self.global(
                        &id.name,
                        function(&declared.params, declared.return_type.as_deref(), self.source),
                        at,
                    );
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
        let parents = &mut self.declare_type(name, NameKind::Class).parents;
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
                    let result = method.value.return_type.as_deref();
                    match method.kind {
                        MethodDefinitionKind::Method => {
                            (&method.key, function(&method.value.params, result, self.source))
                        }
                        MethodDefinitionKind::Get => (&method.key, Meaning::Value(type_of(result))),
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
                self.declare_type(name, if is_protocol { NameKind::Protocol } else { NameKind::Enum });
                self.signatures(name, Side::Static, &literal.members);
                Meaning::Type
            }
            Some(TSType::TSTypeReference(reference)) if matches!(&reference.type_name, TSTypeName::QualifiedName(q) if q.right.name == "StructType") =>
            {
                self.declare_type(name, NameKind::Struct);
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
                    (&method.key, function(&method.params, method.return_type.as_deref(), self.source))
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
        let declaration = self.tagged(meaning, at);
        let members = &mut self.declare_type(owner, NameKind::default()).members;
        insert_or_merge(members, (side, name.to_owned()), declaration);
    }

    fn global(&mut self, name: &str, meaning: Meaning, at: Span) {
        let declaration = self.tagged(meaning, at);
        insert_or_merge(&mut self.all.globals, name.to_owned(), declaration);
    }

    fn tagged(&self, meaning: Meaning, at: Span) -> Declaration {
        Declaration(meaning, self.tags.get(&at.start).copied().unwrap_or_default())
    }

    fn declare_type(&mut self, name: &str, kind: NameKind) -> &mut DeclaredType {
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

fn function(parameters: &FormalParameters, result: Option<&TSTypeAnnotation>, source: &str) -> Meaning {
    let all = &parameters.items;
    let mut arity = Arity(all.iter().filter(|parameter| !parameter.optional).count(), Some(all.len()));
    let last = all.last().map_or("", |parameter| parameter.span.source_text(source));
    // The runtimes supply a last `NSError**` that is left out, and throw the error.
    if last.contains("Reference<NSError")
        || last.to_lowercase().ends_with("error: interop.pointerconvertible")
    {
        arity.0 = arity.0.min(all.len() - 1);
    }
    // The declarations don't mark variadic functions, but their last parameter has a typical name.
    let last_name = last.split(':').next().unwrap_or_default().to_lowercase();
    let is_variadic = last_name.starts_with("first")
        || ["format", "fmt", "buttontitles"].iter().any(|ending| last_name.ends_with(ending));
    if is_variadic || parameters.rest.is_some() {
        arity.1 = None;
    }
    let callback = all.iter().enumerate().rev().find_map(|(position, parameter)| {
        let TSType::TSFunctionType(callback) = non_null(&parameter.type_annotation.as_ref()?.type_annotation)
        else {
            return None;
        };
        Some((
            position,
            callback.params.items.iter().map(|it| type_of(it.type_annotation.as_deref())).collect(),
        ))
    });
    Meaning::Function(Signature { arity, result: type_of(result), callback })
}

fn type_of(annotation: Option<&TSTypeAnnotation>) -> TypeRef {
    annotation.map_or(TypeRef::Unknown, |annotation| type_ref(&annotation.type_annotation))
}

fn type_ref(declared: &TSType) -> TypeRef {
    match non_null(declared) {
        TSType::TSThisType(_) => TypeRef::Receiver,
        TSType::TSStringKeyword(_) => TypeRef::Named("string".into()),
        TSType::TSNumberKeyword(_) => TypeRef::Named("number".into()),
        TSType::TSBooleanKeyword(_) => TypeRef::Named("boolean".into()),
        TSType::TSTypeReference(reference) => {
            let argument = reference.type_arguments.as_ref().and_then(|arguments| arguments.params.first());
            match (plain_name(&reference.type_name), argument.map(type_ref)) {
                (Some(name), _) if name == "InstanceType" => TypeRef::Receiver,
                (Some(name), Some(TypeRef::Named(element)))
                    if name.ends_with("Array") || name.ends_with("Set") =>
                {
                    TypeRef::Collection(name, element)
                }
                (Some(name), _) => TypeRef::Named(name),
                (None, _) => TypeRef::Unknown,
            }
        }
        _ => TypeRef::Unknown,
    }
}

/// `T`, for `T | null`.
fn non_null<'t, 'a>(declared: &'t TSType<'a>) -> &'t TSType<'a> {
    match declared {
        TSType::TSUnionType(union) if matches!(union.types[..], [_, TSType::TSNullKeyword(_)]) => {
            &union.types[0]
        }
        _ => declared,
    }
}

// Repairs the generated declarations that are not valid TypeScript. They have one declaration a line.

/// Keeps every usable name and every line number.
fn repair(text: &str) -> String {
    text.lines().map(|line| repair_line(line) + "\n").collect()
}

fn repair_line(line: &str) -> String {
    // A nameless C field.
    if line.trim_start().starts_with(':') {
        return String::new();
    }
    // The same in a union, whose line cannot go because it may end the declaration.
    if line.contains("{ : ") {
        return line.replace("{ : ", "{ _: ");
    }
    // A C name that JavaScript reserves, and so cannot use either.
    let declared_name = line.strip_prefix("declare ").and_then(|rest| rest.split([' ', '(', ':']).nth(1));
    if line.ends_with(';') && declared_name.is_some_and(is_reserved_keyword) {
        return String::new();
    }
    // A type that is still C text.
    if let Some((field, declared)) = line.split_once(':')
        && !field.contains(['(', '{'])
        && ["(unnamed ", " struct ", " union ", " volatile "].iter().any(|c_text| declared.contains(c_text))
    {
        return format!("{field}: any;");
    }
    // Parameters may be named with reserved words. Without them, any number of arguments must pass.
    if let Some((head, _)) = line.split_once('(')
        && !head.contains([':', '<'])
        && let Some((_, result)) = line.rsplit_once("): ")
    {
        return format!("{head}(...any): {result}");
    }
    line.to_owned()
}
