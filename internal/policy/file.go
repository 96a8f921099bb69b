package policy

import (
	"time"

	"plimsoll/internal/ledger"
)

// The types here are the policy file as it is written.

type file struct {
	Priority priorityFile        `yaml:"priority"`
	Pools    map[string]poolFile `yaml:"pools"`
}

type priorityFile struct {
	Header  headerName              `yaml:"header"`
	Map     map[string]priorityName `yaml:"map"`
	Default priorityName            `yaml:"default"`
}

type poolFile struct {
	Requests   count              `yaml:"requests"`
	Bytes      Size               `yaml:"bytes"`
	MaxBody    Size               `yaml:"max_body"`
	Thresholds map[string]percent `yaml:"thresholds"`
	Queue      queueFile          `yaml:"queue"`
}

type queueFile struct {
	Size count    `yaml:"size"`
	Wait duration `yaml:"wait"`
}

func (f *file) setDefaults() {
	f.Priority.Default = priorityName(ledger.Normal)
}

func (p *poolFile) setDefaults() {
	*p = poolFile{
		Requests: 512,
		Bytes:    512 << 20,
		MaxBody:  32 << 20,
		Queue:    queueFile{Size: 256, Wait: duration(time.Second)},
	}
}
