package rig

import (
	"fmt"
	"os/exec"
	"strings"
)

// Output runs a program on some input and returns its standard output. The error has all that it printed.
func Output(input, program string, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}
