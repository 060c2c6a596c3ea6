// What a tab keeps from page to page. Another library may come to have this port, so each has its own.

const keyOf = (name) => `${location.pathname.split("/")[1]} ${name}`;
export const recall = (name) => JSON.parse(sessionStorage.getItem(keyOf(name)));
export const remember = (name, value) => sessionStorage.setItem(keyOf(name), JSON.stringify(value));
