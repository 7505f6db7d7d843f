package kinds

import (
	"cmp"
	"slices"
	"strings"

	internalv1alpha1 "k8s.io/api/apiserverinternal/v1alpha1"
	migrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cluster.local/proa/internal/api/check"
)

func storageVersions() row {
	type storageVersion = internalv1alpha1.StorageVersion
	return kind[*storageVersion]{
		Plural: "storageversions", ClusterScoped: true, Status: true, VersionRequired: true,
		Name: func(name string, _ bool) []string {
			dot := strings.LastIndex(name, ".")
			if dot < 0 {
				return []string{"name must be in the form of <group>.<resource>"}
			}
			return append(check.DNSSubdomain(name[:dot]), validation.IsDNS1035Label(name[dot+1:])...)
		},
		ValidateStatus: func(f check.Field, v, _ *storageVersion) { validateEncodings(f.At("status"), &v.Status) },
		Columns: columns(
			text("CommonEncodingVersion", func(v *storageVersion) string { return ptr.Deref(v.Status.CommonEncodingVersion, unset) }),
			text("StorageVersions", func(v *storageVersion) string {
				var servers []string
				for _, s := range v.Status.StorageVersions {
					servers = append(servers, s.APIServerID+"="+s.EncodingVersion)
				}
				return cmp.Or(abridge(servers), unset)
			})),
	}
}

func validateEncodings(f check.Field, status *internalv1alpha1.StorageVersionStatus) {
	servers, encodings := check.Seen[string]{}, map[string]bool{}
	for at, s := range check.Each(f.At("storageVersions"), status.StorageVersions) {
		at.At("apiServerID").Must(s.APIServerID, check.DNSSubdomain)
		servers.Once(at.At("apiServerID"), s.APIServerID)
		at.At("encodingVersion").Must(s.EncodingVersion, apiVersion)
		check.All(at.At("decodableVersions"), s.DecodableVersions, apiVersion)
		if !slices.Contains(s.DecodableVersions, s.EncodingVersion) {
			at.At("decodableVersions").Invalid(s.DecodableVersions, "decodableVersions must include encodingVersion "+s.EncodingVersion)
		}
		for at, served := range check.Each(at.At("servedVersions"), s.ServedVersions) {
			check.OneOf(at, *served, s.DecodableVersions...)
		}
		encodings[s.EncodingVersion] = true
	}
	if common := status.CommonEncodingVersion; (common != nil) != (len(encodings) == 1) || common != nil && !encodings[*common] {
		f.At("commonEncodingVersion").Invalid(common, "must be the encoding version of all servers if they agree, and unset otherwise")
	}
	types := check.Seen[internalv1alpha1.StorageVersionConditionType]{}
	for at, c := range check.Each(f.At("conditions"), status.Conditions) {
		at.At("type").Is(string(c.Type), check.QualifiedName)
		types.Once(at.At("type"), c.Type)
		at.At("status").Is(string(c.Status), check.QualifiedName)
		at.Require(map[string]string{"reason": c.Reason, "message": c.Message})
	}
}

func apiVersion(text string) []string {
	gv, err := schema.ParseGroupVersion(text)
	if err != nil {
		return check.Problem(err)
	}
	return append(validation.IsDNS1035Label(gv.Version), check.DNSSubdomain(cmp.Or(gv.Group, "core"))...)
}

func storageVersionMigrations() row {
	type migration = migrationv1.StorageVersionMigration
	return kind[*migration]{
		Plural: "storageversionmigrations", ClusterScoped: true, Status: true, VersionRequired: true,
		Validate: func(f check.Field, m *migration) {
			f.At("spec", "resource", "resource").Must(m.Spec.Resource.Resource, validation.IsDNS1035Label)
			f.At("spec", "resource", "group").May(m.Spec.Resource.Group, check.DNSSubdomain)
		},
		ValidateUpdate: func(f check.Field, m, old *migration) { check.Immutable(f.At("spec"), m.Spec, old.Spec) },
		ValidateStatus: validateMigrationStatus,
		Columns:        columns(text("Resource", func(m *migration) string { return m.Spec.Resource.String() })),
	}
}

func validateMigrationStatus(f check.Field, m, old *migrationv1.StorageVersionMigration) {
	if old.Status.ResourceVersion != "" {
		check.Immutable(f.At("status", "resourceVersion"), m.Status.ResourceVersion, old.Status.ResourceVersion)
	}
	f = f.At("status", "conditions")
	f.Conditions(m.Status.Conditions)
	states := 0
	for _, state := range []migrationv1.MigrationConditionType{migrationv1.MigrationRunning, migrationv1.MigrationSucceeded, migrationv1.MigrationFailed} {
		if meta.IsStatusConditionTrue(m.Status.Conditions, string(state)) {
			states++
		} else if state != migrationv1.MigrationRunning && meta.IsStatusConditionTrue(old.Status.Conditions, string(state)) {
			f.Forbidden("the " + string(state) + " condition is final")
		}
	}
	if states > 1 {
		f.Invalid(m.Status.Conditions, "at most one of Running, Succeeded and Failed can be true")
	}
}
