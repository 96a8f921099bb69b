package yamldoc

import (
	"slices"

	"go.yaml.in/yaml/v4"
)

// resolve replaces each alias under n with the node that it names, and each merge key with the entries that it brings in.
func resolve(n *yaml.Node) error {
	for i, child := range n.Content {
		if child.Kind == yaml.AliasNode {
			named := *child.Alias // which came earlier, and so is resolved already
			named.Line, n.Content[i] = child.Line, &named
		} else if err := resolve(child); err != nil {
			return err
		}
	}
	if n.Kind != yaml.MappingNode || !slices.ContainsFunc(n.Content, isMergeKey) {
		return nil
	}
	var entries, sources []*yaml.Node
	has := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		switch key, value := pair[0], pair[1]; {
		case !isMergeKey(key):
			entries, has[key.Value] = append(entries, key, value), true
		case sources != nil:
			return &yaml.LoadError{Message: "<< is there twice; give one a list", Mark: yaml.Mark{Line: key.Line}}
		case value.Kind == yaml.SequenceNode:
			sources = append(sources, value.Content...)
		default:
			sources = append(sources, value)
		}
	}
	// The mapping's own entries win, and then those of the earliest source. Within one source, the last of a repeated key does.
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return &yaml.LoadError{Message: "<< takes a mapping, or a list of them", Mark: yaml.Mark{Line: source.Line}}
		}
		last := map[string]*yaml.Node{}
		for pair := range slices.Chunk(source.Content, 2) {
			last[pair[0].Value] = pair[0]
		}
		for pair := range slices.Chunk(source.Content, 2) {
			if !has[pair[0].Value] && last[pair[0].Value] == pair[0] {
				entries, has[pair[0].Value] = append(entries, pair...), true
			}
		}
	}
	n.Content = entries
	return nil
}

func isMergeKey(n *yaml.Node) bool { return n.Value == "<<" && n.ShortTag() == "!!merge" }
