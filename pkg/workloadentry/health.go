package workloadentry

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	istiometa "istio.io/api/meta/v1alpha1"
	networking "istio.io/client-go/pkg/apis/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	healthyCondition = "Healthy"
	// maxMessageRunes keeps a probe's output from swelling the entry, which every replica watches.
	maxMessageRunes = 1024
)

// report is a VM's last word on its health.
type report struct {
	status  meta.ConditionStatus
	message string
	at      time.Time
	// doubtful is set once another replica has held the entry, and so may have stored a later report.
	doubtful bool
}

// ReportHealth has the result of a probe stored, retrying until it is or a newer one comes.
// It does not block, and to repeat a result costs nothing.
func (conn *Connection) ReportHealth(healthy bool, message string) {
	c := conn.controller
	next := report{status: meta.ConditionFalse, message: fmt.Sprintf("%.*s", maxMessageRunes, message), at: c.now()}
	if healthy {
		next.status = meta.ConditionTrue
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := conn.report; last == nil || last.doubtful || last.status != next.status || last.message != next.message {
		conn.report = &next
		c.loop.Enqueue(conn.ref)
	}
}

func (conn *Connection) doubtReport() {
	conn.controller.mu.Lock()
	defer conn.controller.mu.Unlock()
	if conn.report != nil {
		doubted := *conn.report
		doubted.doubtful = true
		conn.report = &doubted
	}
}

// probed reports whether the VM will report its health as a member of the group, which may be nil.
func (conn *Connection) probed(group *networking.WorkloadGroup) bool {
	return conn.proxy.HasReadinessProbe || conn.proxy.RunsGroupProbe && group != nil && group.Spec.Probe != nil
}

// syncHealth stores the connection's report in an entry that this process holds.
func (c *Controller) syncHealth(ctx context.Context, v *view, conn *Connection) error {
	wanted := takesHealth(v.entry) || conn.probed(conn.group)
	c.mu.Lock()
	if !wanted {
		conn.report = nil
	}
	latest := conn.report
	c.mu.Unlock()

	stored := healthOf(v.entry)
	switch {
	case !wanted:
		return c.writeHealth(ctx, v, nil)
	case latest == nil,
		stored.GetStatus() == string(latest.status) && stored.GetMessage() == latest.message,
		latest.doubtful && stored.GetLastProbeTime().AsTime().After(latest.at):
		return nil
	}
	condition := &istiometa.IstioCondition{
		Type:               healthyCondition,
		Status:             string(latest.status),
		Message:            latest.message,
		LastProbeTime:      timestamppb.New(latest.at),
		LastTransitionTime: timestamppb.New(latest.at),
	}
	if stored.GetStatus() == condition.Status {
		condition.LastTransitionTime = stored.GetLastTransitionTime()
	}
	return c.writeHealth(ctx, v, condition)
}

// writeHealth sets the entry's health, or removes it if condition is nil.
func (c *Controller) writeHealth(ctx context.Context, v *view, condition *istiometa.IstioCondition) error {
	if condition == nil && healthOf(v.entry) == nil {
		return nil
	}
	return v.write(ctx, c.loop.Writer.UpdateStatus, withHealth(v.entry, condition))
}

func isHealth(condition *istiometa.IstioCondition) bool {
	return condition.GetType() == healthyCondition
}

func healthOf(entry *networking.WorkloadEntry) *istiometa.IstioCondition {
	if i := slices.IndexFunc(entry.Status.Conditions, isHealth); i >= 0 {
		return entry.Status.Conditions[i]
	}
	return nil
}

func withHealth(entry *networking.WorkloadEntry, condition *istiometa.IstioCondition) *networking.WorkloadEntry {
	entry = entry.DeepCopy()
	entry.Status.Conditions = slices.DeleteFunc(entry.Status.Conditions, isHealth)
	if condition != nil {
		entry.Status.Conditions = append(entry.Status.Conditions, condition)
	}
	return entry
}
