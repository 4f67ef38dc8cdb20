package server

import (
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"fairlead/pkg/model"
	"fairlead/pkg/snapshot"
	"fairlead/pkg/xds"
)

// metrics counts what streams do. Names that start with pilot_ are istiod's, for existing dashboards.
type metrics struct {
	log       *slog.Logger
	connected prometheus.Gauge
	// byType spares each response a look-up of its labels.
	byType [len(xds.Snapshot{})]struct {
		pushes, bytes, rejects prometheus.Counter
		delay                  prometheus.Observer
	}
}

func newMetrics(registry prometheus.Registerer, compiler *snapshot.Compiler, problems *problemBoard, log *slog.Logger) *metrics {
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	counter := func(name, help string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"type"})
	}
	pushes := counter("pilot_xds_pushes", "Responses sent.")
	bytes := counter("fairlead_xds_sent_bytes_total", "Bytes of the responses sent.")
	rejects := counter("pilot_total_xds_rejects", "Responses that a proxy refused.")
	delay := with.NewHistogramVec(prometheus.HistogramOpts{
		Name: "fairlead_xds_ack_delay_seconds", Help: "Time from the receipt of a change to each proxy's ACK of it.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
	}, []string{"type"})

	m := &metrics{log: log, connected: with.NewGauge(prometheus.GaugeOpts{Name: "pilot_xds", Help: "Connected proxies."})}
	for t := range m.byType {
		label, own := xds.Type(t).String(), &m.byType[t]
		own.pushes, own.bytes = pushes.WithLabelValues(label), bytes.WithLabelValues(label)
		own.rejects, own.delay = rejects.WithLabelValues(label), delay.WithLabelValues(label)
	}

	with.NewCounterFunc(prometheus.CounterOpts{Name: "fairlead_translations_total", Help: "Memoised steps of translation that were run."},
		func() float64 { return float64(compiler.Stats().Runs) })
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "fairlead_translation_results", Help: "Results of translation that are held."},
		func() float64 { return float64(compiler.Stats().Results) })
	for _, severity := range []model.Severity{model.Error, model.Warning} {
		with.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "fairlead_problems", Help: "Problems in the configuration.", ConstLabels: prometheus.Labels{"severity": string(severity)},
		}, func() (count float64) {
			for _, problem := range problems.unordered() {
				if problem.Severity == severity {
					count++
				}
			}
			return count
		})
	}
	return m
}

func (m *metrics) Sent(t xds.Type, bytes int) {
	m.byType[t].pushes.Inc()
	m.byType[t].bytes.Add(float64(bytes))
}

func (m *metrics) Accepted(t xds.Type, delay time.Duration) {
	m.byType[t].delay.Observe(delay.Seconds())
}

func (m *metrics) Rejected(nodeID string, t xds.Type, reason string) {
	m.byType[t].rejects.Inc()
	if t == xds.Secret {
		reason = "withheld, as it may quote a key"
	}
	m.log.Warn("a proxy refused a response", "node", nodeID, "type", t.String(), "reason", reason[:min(len(reason), 2000)])
}
