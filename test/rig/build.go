package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

var root = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "plimsoll").Output()
	if err != nil {
		return "", fmt.Errorf("find the repository: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
})

// Shipped returns a file of the repository's envoy directory.
func Shipped(name string) (string, error) { return readFile("envoy", name) }

// Example returns a file of the repository's examples directory.
func Example(name string) (string, error) { return readFile("examples", name) }

func readFile(folder, name string) (string, error) {
	dir, err := root()
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(filepath.Join(dir, folder, name))
	return string(text), err
}

// Program builds extproc, once a run, and returns its path. It has the race
// detector if the caller does.
func Program() (string, error) { return program() }

var program = sync.OnceValues(func() (string, error) {
	dir, err := root()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(dir, "bin", "rig", "extproc")
	args := []string{"build", "-C", dir}
	if raceBuilt() {
		binary += "-race"
		args = append(args, "-race")
	}
	return binary, install(binary, func(path string) error {
		if out, err := exec.Command("go", append(args, "-o", path, "./cmd/extproc")...).CombinedOutput(); err != nil {
			return fmt.Errorf("build extproc: %w\n%s", err, out)
		}
		return nil
	})
})

func raceBuilt() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
