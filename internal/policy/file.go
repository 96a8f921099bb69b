package policy

import (
	"time"

	"plimsoll/internal/body"
	"plimsoll/internal/ledger"
)

// The types here are the policy file as it is written. The schema for editors is
// generated from them.

type file struct {
	Mode        mode                `yaml:"mode" jsonschema_description:"shadow refuses and delays nothing, and reports what would have happened."`
	WatchBodies boolean             `yaml:"watch_bodies" jsonschema_description:"Counts undeclared bodies and gRPC messages as they pass. Envoy then cannot retry a request that has a body."`
	Priority    priorityFile        `yaml:"priority" jsonschema_description:"Where a request's priority comes from."`
	Tenant      tenantFile          `yaml:"tenant" jsonschema_description:"Who a request is for. Tenants share a pool fairly."`
	Pools       map[string]poolFile `yaml:"pools" jsonschema_description:"The limits, by pool. The pool named default always exists."`
	Rules       []ruleFile          `yaml:"rules" jsonschema_description:"The first rule that matches decides."`
	Reply       replyFile           `yaml:"reply" jsonschema_description:"What a shed request is told."`
	Fleet       fleetFile           `yaml:"fleet" jsonschema_description:"Where replicas meet to divide the shared pools."`
}

type fleetFile struct {
	URL          storeURL `yaml:"url" jsonschema_description:"Valkey or Redis, as valkey://host:6379, or valkeys:// for TLS."`
	Name         text     `yaml:"name" jsonschema_description:"Replicas with the same name share their limits."`
	PasswordFile text     `yaml:"password_file" jsonschema_description:"A file that holds the store's password."`
	CAFile       text     `yaml:"ca_file" jsonschema_description:"The CA of the store's certificate, if the system does not trust it."`
	Replicas     count    `yaml:"replicas" jsonschema_description:"How many replicas to assume when the store has never been reached."`
}

type priorityFile struct {
	Header  headerName              `yaml:"header" jsonschema_description:"The header that names the priority."`
	Claim   text                    `yaml:"claim" jsonschema_description:"The claim that names it, in a JWT that Envoy has verified."`
	Map     map[string]priorityName `yaml:"map" jsonschema_description:"Further spellings, in any letter case."`
	Default priorityName            `yaml:"default" jsonschema_description:"For a missing, unknown or repeated value."`
	Trust   []source                `yaml:"trust" jsonschema_description:"The only callers that may rise above the default."`
}

type tenantFile struct {
	Header  headerName        `yaml:"header" jsonschema_description:"The header that names the tenant."`
	Claim   text              `yaml:"claim" jsonschema_description:"The claim that names it, in a JWT that Envoy has verified."`
	From    tenantOrigin      `yaml:"from" jsonschema_description:"Take the caller's address or identity as the tenant."`
	Weights map[string]factor `yaml:"weights" jsonschema_description:"How many shares a tenant gets. Others get 1. A key may be sha256: and the digest of a name."`
	Reveal  boolean           `yaml:"reveal" jsonschema_description:"Show tenants by name rather than as a short hash."`
}

type poolFile struct {
	Requests      count              `yaml:"requests" jsonschema_description:"The most requests in flight."`
	Bytes         Size               `yaml:"bytes" jsonschema_description:"The most bytes of request bodies in flight."`
	MaxBody       Size               `yaml:"max_body" jsonschema_description:"The largest body, or gRPC message."`
	Weigh         weighing           `yaml:"weigh" jsonschema_description:"decoded weighs a compressed body as what it becomes. max_body and scale then apply to that."`
	Thresholds    map[string]percent `yaml:"thresholds" jsonschema_description:"The use, in percent, at which each priority is no longer admitted."`
	Queue         queueFile          `yaml:"queue" jsonschema_description:"What happens to a request that does not fit at once."`
	TenantMax     percent            `yaml:"tenant_max" jsonschema_description:"The most of this pool that one tenant may hold, in percent."`
	MinUploadRate Size               `yaml:"min_upload_rate" jsonschema_description:"A second. A body that is slower may lose its room; 0 turns that off."`
	Linger        duration           `yaml:"linger" jsonschema_description:"The longest that abandoned work stays counted while nobody lacks room; 0s turns that off."`
	Adaptive      adaptiveFile       `yaml:"adaptive" jsonschema_description:"Moves the limit between min and requests, to follow the service."`
	Shared        boolean            `yaml:"shared" jsonschema_description:"The limits are the whole fleet's, rather than each replica's."`
	Mode          mode               `yaml:"mode" jsonschema_description:"This pool's mode, in place of the file's."`
	Reply         replyFile          `yaml:"reply" jsonschema_description:"Each key here replaces that of the file's reply, for this pool."`
}

type adaptiveFile struct {
	Min count `yaml:"min" jsonschema_description:"The lowest that the limit goes."`
}

type queueFile struct {
	Size     count    `yaml:"size" jsonschema_description:"The most waiters. With 0, a request is admitted or shed at once."`
	Wait     duration `yaml:"wait" jsonschema_description:"The longest wait."`
	Order    order    `yaml:"order" jsonschema_description:"adaptive sheds early from a queue that has stopped draining."`
	Overtake boolean  `yaml:"overtake" jsonschema_description:"Lets small bodies pass a large one that waits for bytes, within a bound."`
}

type ruleFile struct {
	Name     text         `yaml:"name" jsonschema_description:"Shown in the access log and by explain."`
	Match    matchFile    `yaml:"match" jsonschema_description:"All that is named must match. A list means any of them."`
	Exempt   boolean      `yaml:"exempt" jsonschema_description:"Never counted, and never shed."`
	Pool     text         `yaml:"pool" jsonschema_description:"The pool to use in place of default."`
	Priority priorityName `yaml:"priority" jsonschema_description:"Overrides the header or claim."`
	Scale    factor       `yaml:"scale" jsonschema_description:"How much a body grows in the service."`
	Release  Release      `yaml:"release" jsonschema_description:"When to give the reservation back. end holds tunnels too."`
	Body     bodyRule     `yaml:"body" jsonschema_description:"grow reserves a body as it arrives. A size is the weight of every body."`
	MaxBody  Size         `yaml:"max_body" jsonschema_description:"With a size in body, the largest body as it is sent. It may be more than the pool's bytes."`
}

type matchFile struct {
	Path    []urlPath               `yaml:"path" jsonschema_description:"The whole path."`
	Prefix  []urlPath               `yaml:"prefix" jsonschema_description:"The path's first segments."`
	Regex   []pattern               `yaml:"regex" jsonschema_description:"RE2, against the whole path."`
	Method  []method                `yaml:"method" jsonschema_description:"The HTTP method."`
	Host    []hostName              `yaml:"host" jsonschema_description:"The host, without a port. *.example.com is any host under that name."`
	Headers map[string][]valueMatch `yaml:"headers" jsonschema_description:"Header names, each with its exact value, {prefix: ...}, or * for any."`
	Query   map[string][]valueMatch `yaml:"query" jsonschema_description:"The same, for the query's parameters."`
	Route   []text                  `yaml:"route" jsonschema_description:"The name of Envoy's route."`
	Source  []source                `yaml:"source" jsonschema_description:"The caller's address range or identity."`
}

type replyFile struct {
	Status     httpStatus  `yaml:"status" jsonschema_description:"429 does not count toward outlier ejection, as 503 does."`
	GRPCStatus grpcStatus  `yaml:"grpc_status" jsonschema_description:"The status for gRPC clients."`
	RetryAfter duration    `yaml:"retry_after" jsonschema_description:"When to try again. By default, the pool's wait."`
	Jitter     duration    `yaml:"jitter" jsonschema_description:"The most that is added to that, at random."`
	Format     replyFormat `yaml:"format" jsonschema_description:"json gives an HTTP client an error object that API clients can read."`
}

func (f *file) setDefaults() {
	f.WatchBodies = true
	f.Priority.Default = priorityName(ledger.Normal)
	f.Fleet = fleetFile{Name: "default", Replicas: 4}
}

func (p *poolFile) setDefaults() {
	*p = poolFile{
		Requests:      512,
		Bytes:         512 << 20,
		MaxBody:       32 << 20,
		Queue:         queueFile{Size: 256, Wait: duration(time.Second)},
		TenantMax:     100,
		MinUploadRate: 16 << 10,
		Linger:        duration(5 * time.Second),
		Adaptive:      adaptiveFile{Min: 4},
	}
}

func (r *ruleFile) setDefaults() { r.Pool, r.Scale = DefaultPool, factor(body.Unscaled) }
