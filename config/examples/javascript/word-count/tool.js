// `run` is the interface murmur:tool/run. jco spells WIT's names in camelCase.
export const run = {
  run({ data }) {
    const { text } = JSON.parse(data);
    if (typeof text !== "string") {
      return result("failed", { summary: "text must be a string" });
    }
    const words = text.toLowerCase().match(/\S+/g) ?? [];
    return result("passed", { data: JSON.stringify({ words: words.length, distinct: new Set(words).size }) });
  },
};

function result(status, fields) {
  return { status, truncated: false, metadata: [], attachments: [], ...fields };
}
