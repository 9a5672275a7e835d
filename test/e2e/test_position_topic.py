"""Making the topic in which exactly_once keeps its position, on clusters that have a policy."""

import pytest
from observe import delivered, values

from harness import Kafka, Relay
from harness.kafka import kafka_jars
from harness.maven import classpath
from harness.paths import scratch_dir
from harness.process import run

# As managed clusters do: a least size for one topic, and no say in the matter for the other.
POLICY = """
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

public class SegmentPolicy implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        String size = request.configs().get("segment.bytes");
        if (size != null && request.topic().equals("fixed")
                || size != null && Long.parseLong(size) < 52428800) {
            throw new PolicyViolationException("segment.bytes is out of range");
        }
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
"""


@pytest.fixture(scope="module")
def kafka():
    classes = scratch_dir("policy")
    source = classes / "SegmentPolicy.java"
    source.write_text(POLICY)
    jars = ":".join(map(str, kafka_jars().glob("kafka-clients-*.jar")))
    run(["java", "-m", "jdk.compiler/com.sun.tools.javac.Main", "-cp", jars, source])
    cluster = Kafka(properties={"create.topic.policy.class.name": "SegmentPolicy"})
    cluster.java[-1] = f"{classpath(kafka_jars())}:{classes}"
    with cluster:
        yield cluster


@pytest.mark.settings({"pglsn_kafka.delivery": "exactly_once"})
@pytest.mark.slow
def test_the_topic_is_made_with_segments_that_the_policy_allows(postgres, kafka, topic):
    relay = Relay(postgres, topic=topic).create()
    payloads = []
    for name, size in {"pglsn_kafka.positions": 64 << 20, "fixed": 1 << 30}.items():
        relay.set(position_topic=name)
        payloads += relay.emit(1)

        assert values(delivered(relay, kafka)) == payloads
        config = kafka.topic_config(name)
        assert (config["cleanup.policy"], config["segment.bytes"]) == ("compact", str(size))
