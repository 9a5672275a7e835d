/* The model's schema registry, behind sender/registry/registry.h. Each subject's latest is a JSON
 * schema. */
#include "model_kafka.h"

void
registry_start(SchemaRequest *request)
{
	assert(request->subject && !request->errand.started);
	request->errand.started = true;
}

bool
registry_ends(SchemaRequest *request)
{
	assert(request->errand.started);
	if (model_random(model.registry_is_slow ? 100 : 3) > 0)
		return false;
	request->errand.started = false;
	request->id = MODEL_SCHEMA_ID;
	request->result =
		model_goes_wrong() ? (SchemaResult) (SCHEMA_UNANSWERED + model_random(3)) : SCHEMA_FOUND;
	return true;
}
