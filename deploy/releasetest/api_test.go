package releasetest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

const module = "github.com/tenantry/tenantry"

func TestCompatOfExportedPackages(t *testing.T) {
	t.Parallel()
	broken, tolerated := compare(load(t, currentRelease(t)), load(t, today))
	for _, change := range tolerated {
		t.Log("no outside program could call it:", change)
	}
	for _, change := range broken {
		t.Error(change)
	}
}

// An api is a module's packages, by import path.
type api map[string]*types.Package

func load(t *testing.T, v tree) api {
	t.Helper()
	loaded, err := packages.Load(&packages.Config{Dir: string(v), Mode: packages.NeedName | packages.NeedTypes}, "./...")
	require.NoError(t, err)
	all := api{}
	for _, p := range loaded {
		require.Empty(t, p.Errors)
		if p.Name != "main" && p.Types != nil && p.Types.Scope().Len() > 0 {
			all[p.PkgPath] = p.Types
		}
	}
	require.Contains(t, all, module)
	return all
}

func isInternal(path string) bool {
	return strings.HasPrefix(path, module) && slices.Contains(strings.Split(path, "/"), "internal")
}

// subject finds the package-level name that a message of apidiff is about.
var subject = regexp.MustCompile(`^(?:\(\*)?(\w+)`)

// compare returns apidiff's incompatible changes to the exported packages, and to the internal
// types that those alias. It tolerates one kind: a change to a function that took a parameter
// of an internal type which the old API gave no way to get, so that nobody could call it.
func compare(before, after api) (broken, tolerated []string) {
	exposed, aliased := exposedTypes(before), aliasedTypes(before)
	for _, path := range slices.Sorted(maps.Keys(before)) {
		old, now := before[path], after[path]
		if now == nil {
			// If an aliased type has moved, the exported package that names it reports that.
			if !isInternal(path) {
				broken = append(broken, path+": removed")
			}
			continue
		}
		for _, change := range apidiff.Changes(old, now).Changes {
			name := subject.FindStringSubmatch(change.Message)
			var object types.Object
			if name != nil {
				object = old.Scope().Lookup(name[1])
			}
			switch message := path + ": " + change.Message; {
			case change.Compatible, isInternal(path) && !aliased[object]:
			case exposed.lacksParameterOf(object):
				tolerated = append(tolerated, message)
			default:
				broken = append(broken, message)
			}
		}
	}
	return broken, tolerated
}

// A typeSet holds named types of the module.
type typeSet map[types.Object]bool

// aliasedTypes returns what the exported aliases lead to. apidiff compares a type of another
// package by its name alone, and would miss that it lost a method.
func aliasedTypes(a api) typeSet {
	set := typeSet{}
	for path, p := range a {
		for _, name := range p.Scope().Names() {
			if alias, ok := p.Scope().Lookup(name).(*types.TypeName); ok && alias.IsAlias() && alias.Exported() && !isInternal(path) {
				set.add(alias.Type())
			}
		}
	}
	return set
}

// exposedTypes errs towards too many: it takes every type that the exported API leads to in
// any way, except as the type of a parameter of a package-level function.
func exposedTypes(a api) typeSet {
	set := typeSet{}
	for path, p := range a {
		for _, name := range p.Scope().Names() {
			object := p.Scope().Lookup(name)
			if isInternal(path) || !object.Exported() {
				continue
			}
			function, ok := object.(*types.Func)
			if !ok {
				set.add(object.Type())
				continue
			}
			set.add(function.Signature().Results())
			for parameter := range function.Signature().Params().Variables() {
				if internalStruct(parameter.Type()) == nil {
					set.add(parameter.Type())
				}
			}
		}
	}
	return set
}

func (s typeSet) add(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		s.addNamed(t)
	case *types.Map:
		s.add(t.Key())
		s.add(t.Elem())
	case interface{ Elem() types.Type }:
		s.add(t.Elem())
	case *types.Signature:
		s.add(t.Params())
		s.add(t.Results())
	case *types.Tuple:
		for v := range t.Variables() {
			s.add(v.Type())
		}
	case *types.Struct:
		for field := range t.Fields() {
			if field.Exported() || field.Embedded() {
				s.add(field.Type())
			}
		}
	case *types.Interface:
		for method := range t.Methods() {
			s.add(method.Type())
		}
	}
}

func (s typeSet) addNamed(t *types.Named) {
	for argument := range t.TypeArgs().Types() {
		s.add(argument)
	}
	name := t.Obj()
	if s[name] || name.Pkg() == nil || !strings.HasPrefix(name.Pkg().Path(), module) {
		return
	}
	s[name] = true
	s.add(t.Underlying())
	for method := range t.Methods() {
		if method.Exported() {
			s.add(method.Type())
		}
	}
}

// lacksParameterOf reports whether object is a function that needs a value of a type outside the set.
func (s typeSet) lacksParameterOf(object types.Object) bool {
	function, ok := object.(*types.Func)
	return ok && slices.ContainsFunc(slices.Collect(function.Signature().Params().Variables()), func(parameter *types.Var) bool {
		name := internalStruct(parameter.Type())
		return name != nil && !s[name]
	})
}

// internalStruct returns the internal struct type that t points to, or nil. Other internal
// types do not count, since a caller can pass a literal or an implementation of its own.
func internalStruct(t types.Type) types.Object {
	pointer, ok := types.Unalias(t).(*types.Pointer)
	if !ok {
		return nil
	}
	named, ok := types.Unalias(pointer.Elem()).(*types.Named)
	if !ok || named.Obj().Pkg() == nil || !isInternal(named.Obj().Pkg().Path()) {
		return nil
	}
	if _, ok := named.Underlying().(*types.Struct); !ok {
		return nil
	}
	return named.Obj()
}

func (a api) Import(path string) (*types.Package, error) { return a[path], nil }

// sample makes a module of one internal and one exported package.
func sample(t *testing.T, internal, exported string) api {
	t.Helper()
	a, files := api{}, token.NewFileSet()
	add := func(path, source string) {
		file, err := parser.ParseFile(files, path, source, 0)
		require.NoError(t, err)
		a[path], err = (&types.Config{Importer: a}).Check(path, files, []*ast.File{file}, nil)
		require.NoError(t, err)
	}
	add(module+"/internal/in", "package in; type Host struct{}; type Reason int;"+internal)
	add(module, `package p; import "`+module+`/internal/in"; var _ in.Host;`+exported)
	return a
}

func TestCompatToleratesOnlyWhatNobodyCouldCall(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		internal, before, after string // internal is in the old version only
		broken, tolerated       int
	}{
		"a name is added":          {after: "func F() {}"},
		"a name is removed":        {before: "func F() {}", broken: 1},
		"nobody can get a host":    {before: "func F(*in.Host) {}", after: "func F() {}", tolerated: 1},
		"a result is a host":       {before: "func F(*in.Host) {}; func G() *in.Host { return nil }", after: "func F() {}; func G() *in.Host { return nil }", broken: 1},
		"a callback gets a host":   {before: "func F(*in.Host, func(*in.Host)) {}", after: "func F() {}", broken: 1},
		"a constant will do":       {before: "func F(in.Reason) {}", after: "func F() {}", broken: 1},
		"an alias loses a method":  {internal: "func (Reason) M() {}", before: "type R = in.Reason", after: "type R = in.Reason", broken: 1},
		"a hidden type is changed": {internal: "func (Reason) M() {}"},
	} {
		broken, tolerated := compare(sample(t, c.internal, c.before), sample(t, "", c.after))
		assert.Len(t, broken, c.broken, name)
		assert.Len(t, tolerated, c.tolerated, name)
	}
}
