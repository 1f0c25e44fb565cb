package releasetest

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path/filepath"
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

func TestCompatOfDocumentedGoNames(t *testing.T) {
	t.Parallel()
	release := currentRelease(t)
	for _, change := range compare(load(t, release), load(t, today), userDocs(t, release), changelog(t)) {
		t.Errorf("%s; keep it, or name it in CHANGELOG.md with the upgrade step", change)
	}
}

// userDocs leaves out the pages about the engine.
func userDocs(t *testing.T, v tree) string {
	t.Helper()
	pages, _ := filepath.Glob(v.path("docs/*.md"))
	below, _ := filepath.Glob(v.path("docs/*/*.md"))
	var all strings.Builder
	for _, page := range slices.Concat(pages, below, []string{v.path("README.md")}) {
		if name := filepath.Base(page); name != "architecture.md" && name != "contributing.md" {
			text, err := os.ReadFile(page)
			require.NoError(t, err)
			all.Write(text)
		}
	}
	return all.String()
}

func changelog(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile(today.path("CHANGELOG.md"))
	require.NoError(t, err)
	_, unreleased, _ := strings.Cut(string(text), "\n## Unreleased")
	unreleased, _, _ = strings.Cut(unreleased, "\n## ")
	return unreleased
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

var (
	// subject finds the package-level name that a message of apidiff is about, and its member if it has one.
	subject = regexp.MustCompile(`^(?:\(\*)?(\w+)(?:\[[^\]]*\])?\)?(?:\.(\w+))?`)
	code    = regexp.MustCompile("(?s)```.*?```|`[^`]+`")
	// engine are the packages that no user imports. Only the types that others alias count.
	engine = regexp.MustCompile(`^` + module + `/(informers|shard|dispatch|resync)(/|$)|/internal(/|$)`)
)

func shows(text, name string) bool {
	return regexp.MustCompile(`\b` + name + `\b`).MatchString(strings.Join(code.FindAllString(text, -1), " "))
}

// compare returns apidiff's incompatible changes to the names that the docs show, and the changelog does not.
func compare(before, after api, docs, changelog string) (broken []string) {
	aliased := aliasedTypes(before)
	for _, path := range slices.Sorted(maps.Keys(before)) {
		old := before[path]
		for _, change := range apidiff.Changes(old, cmp.Or(after[path], types.NewPackage(path, old.Name()))).Changes {
			name := subject.FindStringSubmatch(change.Message)
			// If an aliased type has moved, the package that names it reports that.
			if change.Compatible || name == nil || engine.MatchString(path) && (after[path] == nil || !aliased[old.Scope().Lookup(name[1])]) {
				continue
			}
			if last := cmp.Or(name[2], name[1]); shows(docs, last) && !shows(changelog, last) {
				broken = append(broken, path+": "+change.Message)
			}
		}
	}
	return broken
}

// A typeSet holds named types of the module.
type typeSet map[types.Object]bool

// aliasedTypes returns what the exported aliases lead to. apidiff compares a type of another
// package by its name alone, and would miss that it lost a method.
func aliasedTypes(a api) typeSet {
	set := typeSet{}
	for path, p := range a {
		for _, name := range p.Scope().Names() {
			if alias, ok := p.Scope().Lookup(name).(*types.TypeName); ok && alias.IsAlias() && alias.Exported() && !engine.MatchString(path) {
				set.add(alias.Type())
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

func TestCompatHoldsWhatTheDocsShow(t *testing.T) {
	t.Parallel()
	const docs = "Call `p.F` or `R.M`, but G is only a letter."
	for name, c := range map[string]struct {
		internal, before, after, changelog string // internal is in the old version only
		broken                             int
	}{
		"a name is added":               {after: "func F() {}"},
		"a name in the docs is removed": {before: "func F() {}", broken: 1},
		"another is":                    {before: "func G() {}"},
		"the changelog names it":        {before: "func F() {}", changelog: "Delete each call of `F`."},
		"an alias loses a method":       {internal: "func (Reason) M() {}", before: "type R = in.Reason", after: "type R = in.Reason", broken: 1},
		"a hidden type is changed":      {internal: "func (Reason) M() {}"},
	} {
		assert.Len(t, compare(sample(t, c.internal, c.before), sample(t, "", c.after), docs, c.changelog), c.broken, name)
	}
}
