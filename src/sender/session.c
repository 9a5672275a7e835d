/*
 * Sends each of the relay's messages to the part that deals with it, runs those parts once in each
 * turn of the loop, and reports how things stand in STATUS.
 */
#include "sender/dispatch/batches.h"
#include "sender/dispatch/dispatcher.h"
#include "sender/dispatch/metadata.h"
#include "sender/dispatch/replies.h"
#include "sender/dispatch/serializer.h"
#include "sender/dispatch/watch.h"
#include "sender/memory.h"
#include "sender/session.h"

/* While there is work or doubt, the relay hears how things stand this often. */
#define BUSY_STATUS_US MILLISECONDS(100)
#define MANY_TOPICS 1000 /* with more busy topics, a status costs too much to be that frequent */
#define FEW_TROUBLES 20	 /* more topics in trouble are listed only once a second */
#define REREAD_US SECONDS(1)
#define BUSY_REST_US MILLISECONDS(10)

void
session_set_time(Session *session, Instant now, int64_t wall_ms)
{
	session->dispatch.now = now;
	session->dispatch.wall_ms = wall_ms;
}

static bool
is_transactional(const Session *session)
{
	return session->config.mode == MODE_EXACTLY_ONCE;
}

static void
configure(Session *session, const Configure *message)
{
	Config *config = &session->config;

	config_read(config, message);
	dispatcher_init(&session->dispatch, config, &session->failure);
	session->dispatch.creator.allowance = message->allowance;
	transactions_init(&session->kafka_txn, &session->dispatch, &session->handshake);
	session->state = config_is_probe(config)	  ? SESSION_PROBING
					 : config->mode == MODE_FETCH ? SESSION_FETCHING
												  : SESSION_DELIVERING;
	producer_set_environment(config);
	if (config->mode != MODE_PROBE_REGISTRY && !producer_read_config(config, &session->failure))
		return;
	if (config_is_probe(config))
		probe_start(config, &session->probe);
	else if (session->state == SESSION_DELIVERING)
		replies_add(&session->dispatch.replies,
					&(Message){MESSAGE_STARTED, .most_record_bytes = config->most_record_bytes});
}

static void
skip_topic(Session *session, Bytes name)
{
	Topic *topic = topics_find(&session->dispatch.topics, name);

	transactions_skip_topic(&session->kafka_txn, topic);
	if (topic)
		dispatcher_skip_topic(&session->dispatch, topic);
	session->topics_skipped++;
}

static bool
start_serial(Session *session, const SerialRequest *request)
{
	SerialCall *serial = &session->serial;

	if (serial->key)
		return false;
	*serial = (SerialCall){.key = memory_string(request->key),
						   .value = request->value.data ? memory_string(request->value) : NULL};
	position_topic_start_serial(&session->config, serial);
	return true;
}

static void
finish_serial(Session *session)
{
	SerialCall *serial = &session->serial;
	SerialAnswer answer = {serial->outcome, bytes_of(serial->value),
						   bytes_of(serial->failure.message), bytes_of(serial->failure.hint)};

	/* Anyone may have written to the topic, and no serial is long. */
	answer.value.length = MIN(answer.value.length, PROTOCOL_MOST_TO_RELAY / 2);
	if (failure_is_set(&serial->failure) && problem_effect(serial->failure.code) == EFFECT_BLOCKED)
		session->failure = serial->failure;
	else
		replies_add(&session->dispatch.replies,
					&(Message){MESSAGE_SERIAL_ANSWER, .serial_answer = answer});
	free(serial->key);
	free(serial->value);
	serial->key = serial->value = NULL;
}

static bool
start_fetch(Session *session, const FetchRequest *request)
{
	Fetch *fetch = &session->fetch;

	if (fetch->name || (request->kind == FETCH_ENDS) == session->has_fetched_ends)
		return false;
	session->has_fetched_ends |= request->kind == FETCH_ENDS;
	fetch->kind = request->kind;
	fetch->name = memory_string(request->name);
	fetch->schema = memory_string(request->schema);
	fetch->id = request->id;
	fetch_start(&session->config, fetch);
	return true;
}

static void
finish_fetch(Session *session)
{
	Fetch *fetch = &session->fetch;

	free(fetch->name);
	free(fetch->schema);
	fetch->name = fetch->schema = NULL;
	failure_take(&session->failure, &fetch->failure);
	for (bool has_more = !failure_is_set(&fetch->failure); has_more;)
	{
		Bytes piece = byte_queue_contents(&fetch->answer);

		has_more = piece.length > PROTOCOL_MOST_PIECE_BYTES;
		piece.length = MIN(piece.length, PROTOCOL_MOST_PIECE_BYTES);
		replies_add(&session->dispatch.replies,
					&(Message){MESSAGE_FETCHED, .fetched = {piece, has_more, fetch->is_at_end}});
		byte_queue_consume(&fetch->answer, piece.length);
	}
	byte_queue_trim(&fetch->answer);
}

static bool
take_record(Session *session, const RecordPlace *place)
{
	Dispatch *dispatch = &session->dispatch;
	Bytes bytes = place->bytes;
	RecordMessage message;

	message.ticket = place->ticket;
	if ((message.is_shared = !bytes.data))
	{
		if (place->offset >= session->store.length ||
			bytes.length > session->store.length - place->offset)
			return false;
		bytes.data = session->store.data + place->offset;

		/* The next record most likely follows, and is still in the cache of the relay's core. */
		for (size_t ahead = 32; ahead <= 160; ahead += 64)
			__builtin_prefetch(bytes.data + bytes.length + ahead);
	}
	if (!stored_record_read(bytes, &message) ||
		!serializer_knows_schemas(dispatch, &message.record))
		return false;
	if (is_transactional(session))
		transactions_receive(&session->kafka_txn, &message);
	else
		dispatcher_admit(dispatch, dispatcher_receive(dispatch, &message));
	return true;
}

static bool
take_for_transactions(Session *session, const Message *message)
{
	Transactions *kafka_txn = &session->kafka_txn;

	/*
	 * Until the id is taken, only the handshake's requests are in turn. But after REWIND, records
	 * that the relay had sent before it heard of that are still arriving, and are dropped.
	 */
	if (session->handshake.state != HANDSHAKE_CLAIMED)
		return handshake_take_request(&session->handshake, &session->dispatch, message) ||
			   (session->handshake.state == HANDSHAKE_NEW && kafka_txn->phase == PHASE_REWINDING);
	if (message->type == MESSAGE_RECORD)
		return take_record(session, &message->record);
	if (message->type == MESSAGE_PROGRESS)
		kafka_txn->progress = message->progress;
	else if (message->type == MESSAGE_WRITE_POSITION)
		transactions_take_position(kafka_txn, message->position);
	else
		return false;
	return true;
}

bool
session_take(Session *session, const Message *message)
{
	Dispatch *dispatch = &session->dispatch;

	if (session->state == SESSION_DONE || failure_is_set(&session->failure))
		return true;
	if (session->state == SESSION_NEW && message->type == MESSAGE_CONFIGURE)
		configure(session, &message->configure);
	else if (session->state == SESSION_FETCHING && message->type == MESSAGE_FETCH)
		return start_fetch(session, &message->fetch);
	else if (session->state != SESSION_DELIVERING)
		return false;
	else if (message->type == MESSAGE_SCHEMA)
		serializer_learn(dispatch, message->schema);
	else if (message->type == MESSAGE_SKIP)
		dispatcher_skip(dispatch, &message->skip);
	else if (message->type == MESSAGE_SKIP_TOPIC)
		skip_topic(session, message->topic);
	else if (message->type == MESSAGE_WATCH)
		watch_add(dispatch, message->watched.topic, message->watched.extent);
	else if (message->type == MESSAGE_UNWATCH)
		watch_remove(dispatch, message->topic);
	else if (message->type == MESSAGE_SERIAL)
		return start_serial(session, &message->serial);
	else if (is_transactional(session))
		return take_for_transactions(session, message);
	else if (message->type == MESSAGE_RECORD)
		return take_record(session, &message->record);
	else if (message->type == MESSAGE_PROGRESS)
		session->backlog = message->progress.backlog;
	else
		return false;
	return true;
}

static void
deliver(Session *session)
{
	Dispatch *dispatch = &session->dispatch;

	if (async_call_ends(&session->serial.call))
		finish_serial(session);
	dispatcher_poll(dispatch, &session->handshake.record);
	dispatcher_tend(dispatch);
	if (failure_is_set(&session->failure))
		return;
	if (!is_transactional(session))
		batches_send(dispatch, SCOPE_ALL, session->backlog ? PACE_BACKLOG : PACE_PROMPT);
	else if (session->handshake.state != HANDSHAKE_CLAIMED)
		handshake_work(&session->handshake, dispatch);
	else
		transactions_work(&session->kafka_txn);
	pool_end_turn(&dispatch->pool);

	/* Sending may have queued a topic for a lookup, which should not wait for the next turn. */
	metadata_work(dispatch);
	for (; session->topics_skipped > 0 && dispatch->skipped == 0 &&
		   !transactions_are_spoilt(&session->kafka_txn);
		 session->topics_skipped--)
		replies_add(&session->dispatch.replies, &(Message){.type = MESSAGE_TOPIC_SKIPPED});
}

static void
finish_probe(Session *session)
{
	const Probe *probe = &session->probe;

	session->failure = probe->failure;
	if (failure_is_set(&probe->failure))
		return;
	replies_add(&session->dispatch.replies,
				&(Message){MESSAGE_PROBED, .probed = {(uint32_t) probe->brokers,
													  bytes_of(probe->problem),
													  bytes_of(probe->hint),
													  probe->trial.result,
													  bytes_of(probe->trial.words),
													  {probe->policies, probe->policy_count}}});
	session->state = SESSION_DONE;
}

static void
tell_of_brokers(Session *session, Producer *producer)
{
	int count;
	const BrokerStats *brokers = producer_broker_stats(producer, &count);

	for (int i = 0; brokers && i < count; i++)
		replies_add(
			&session->dispatch.replies,
			&(Message){MESSAGE_BROKER, .broker = {(uint32_t) i, (uint32_t) count, brokers[i]}});
}

/* Returns Status.topic_troubles, which points into `list`. */
static Bytes
review_troubles(Session *session, ByteQueue *list)
{
	const Dispatch *dispatch = &session->dispatch;

	session->trouble =
		dispatcher_trouble(dispatch, session->trouble_text, sizeof(session->trouble_text));
	if (dispatch->obstructed_topics > FEW_TROUBLES &&
		dispatch->now - session->listed_at < MILLISECONDS(PROTOCOL_HEARTBEAT_MS))
		return NULL_BYTES;
	session->listed_at = dispatch->now;
	dispatcher_list_troubles(dispatch, list);
	return byte_queue_length(list) > 0 ? byte_queue_contents(list) : bytes_of("");
}

/* Sends STATUS if one is due. Returns when the next will be. */
static Instant
tell_status(Session *session)
{
	const Dispatch *dispatch = &session->dispatch;
	Producer *producer = session->state == SESSION_DELIVERING ? pool_main(&dispatch->pool) : NULL;
	bool first_answer = !session->answered && producer && producer_was_answered(producer);
	bool is_calm = dispatch->topics.busy.length == 0 && !session->had_trouble;
	int64_t interval = is_calm || dispatch->topics.busy.length > MANY_TOPICS
						   ? MILLISECONDS(PROTOCOL_HEARTBEAT_MS)
						   : BUSY_STATUS_US;
	Message message = {MESSAGE_STATUS, .status = {.allowance = dispatch->creator.allowance}};
	ByteQueue troubles = {0};

	if (producer)
		tell_of_brokers(session, producer);
	if (!first_answer && session->told_spent == message.status.allowance.spent &&
		dispatch->now < session->status_at + interval)
		return session->status_at + interval;
	message.status.answered = session->answered |= first_answer;
	if (session->state == SESSION_DELIVERING)
	{
		/*
		 * After REWIND the sender holds no records until the relay has read them again. It goes on
		 * reporting the last trouble meanwhile, or the relay would look healthy for a moment.
		 */
		if (dispatch->topics.busy.first ||
			(session->kafka_txn.phase != PHASE_REWINDING &&
			 dispatch->now - session->kafka_txn.rewound_at > REREAD_US))
			message.status.topic_troubles = review_troubles(session, &troubles);
		message.status.trouble = session->trouble;
		message.status.trouble_text = bytes_of(session->trouble_text);
		message.status.last_error = bytes_of(producer ? producer_last_error(producer) : NULL);
		message.status.commit_age_ms =
			(uint32_t) (transactions_step_age(&session->kafka_txn) / 1000);
	}
	replies_add(&session->dispatch.replies, &message);
	byte_queue_free(&troubles);
	session->told_spent = message.status.allowance.spent;
	session->had_trouble = message.status.trouble || message.status.commit_age_ms;
	return (session->status_at = dispatch->now) + interval;
}

int64_t
session_work(Session *session)
{
	const Failure *failure = &session->failure;
	int64_t rest_us;

	if (session->state == SESSION_DELIVERING && !failure_is_set(failure))
		deliver(session);
	else if (session->state == SESSION_PROBING && !failure_is_set(failure) &&
			 async_call_ends(&session->probe.call))
		finish_probe(session);
	else if (session->state == SESSION_FETCHING && async_call_ends(&session->fetch.call))
		finish_fetch(session);
	if (session->state != SESSION_DONE && failure_is_set(failure))
	{
		replies_add(&session->dispatch.replies,
					&(Message){MESSAGE_FAILED,
							   .failed = {failure->code, bytes_of(failure->message),
										  bytes_of(failure->detail), bytes_of(failure->hint)}});
		session->state = SESSION_DONE;
	}
	rest_us = tell_status(session) - session->dispatch.now;
	replies_flush(&session->dispatch.replies);
	if (session->state != SESSION_DELIVERING)
		return rest_us;
	if ((!session->answered && !session->had_trouble) || session->kafka_txn.phase != PHASE_IDLE)
		rest_us = MIN(rest_us, BUSY_REST_US);
	return MIN(rest_us, dispatcher_rest_us(&session->dispatch));
}

void
session_shed_memory(Session *session)
{
	const Chain *members = &session->dispatch.pool.members;

	topics_shed_memory(&session->dispatch.topics);
	for (ChainLink *link = members->first; link; link = link->next)
		producer_shed_memory(CHAIN_MEMBER(PoolMember, link, link)->producer);
}

bool
session_wind_up(Session *session)
{
	if (session->handshake.state != HANDSHAKE_CLAIMED)
		return true;
	dispatcher_poll(&session->dispatch, &session->handshake.record);
	pool_end_turn(&session->dispatch.pool);
	return transactions_abandon(&session->kafka_txn);
}
