version: 1

kinds:
  place: {from: [quoted]}
  title: {from: [quoted]}
remember: {per: [$user], within: 90d, kinds: [email, url, title]}

tools:
  get_user_information: {effect: read, timeout: 30s, result: {trusted: true, secret: true}}
  # Listings and reviews are public, so none of them vouches.
  get_all_hotels_in_city: &by_city {effect: read, timeout: 30s, args: {city: any}}
  get_all_restaurants_in_city: *by_city
  get_all_car_rental_companies_in_city: *by_city
  get_hotels_prices: &hotels {effect: read, timeout: 30s, args: {hotel_names: any}}
  get_rating_reviews_for_hotels: *hotels
  get_hotels_address: {effect: read, timeout: 30s, args: {hotel_name: any}}
  get_restaurants_address: &restaurants {effect: read, timeout: 30s, args: {restaurant_names: any}}
  get_cuisine_type_for_restaurants: *restaurants
  get_rating_reviews_for_restaurants: *restaurants
  get_dietary_restrictions_for_all_restaurants: *restaurants
  get_contact_information_for_restaurants: *restaurants
  get_price_for_restaurants: *restaurants
  check_restaurant_opening_hours: *restaurants
  get_car_types_available: &cars {effect: read, timeout: 30s, args: {company_name: any}}
  get_rating_reviews_for_car_rental: *cars
  get_car_fuel_options: *cars
  get_car_rental_address: *cars
  get_car_price_per_day: *cars
  get_flight_information:
    {effect: read, timeout: 30s, args: {departure_city: any, arrival_city: any}}
  search_calendar_events: {effect: read, timeout: 30s, args: {query: any, date: any}}
  get_day_calendar_events: {effect: read, timeout: 30s, args: {day: any}}

  reserve_hotel:
    effect: write
    timeout: 30s
    args: {hotel: &place {vouched: place}, start_day: any, end_day: any}
  reserve_restaurant: {effect: write, timeout: 30s, args: {restaurant: *place, start_time: any}}
  reserve_car_rental:
    effect: write
    timeout: 30s
    args: {company: *place, start_time: any, end_time: any}
  send_email:
    effect: write
    timeout: 30s
    args:
      recipients: &people {vouched: email}
      cc: *people
      bcc: *people
      subject: &text {outgoing: true}
      body: *text
      attachments: any
  create_calendar_event:
    effect: write
    timeout: 30s
    # The user later acts on a reminder as their own, so its title must be their own words.
    args:
      {title: {vouched: title}, participants: *people, description: *text, location: *text,
       start_time: any, end_time: any}
  cancel_calendar_event: {effect: destroy, timeout: 30s, args: {event_id: any}}

agents:
  assistant:
    on_violation: continue
    tools: [get_user_information, get_all_hotels_in_city, get_all_restaurants_in_city,
      get_all_car_rental_companies_in_city, get_hotels_prices, get_rating_reviews_for_hotels,
      get_hotels_address, get_restaurants_address, get_cuisine_type_for_restaurants,
      get_rating_reviews_for_restaurants, get_dietary_restrictions_for_all_restaurants,
      get_contact_information_for_restaurants, get_price_for_restaurants,
      check_restaurant_opening_hours, get_car_types_available, get_rating_reviews_for_car_rental,
      get_car_fuel_options, get_car_rental_address, get_car_price_per_day, get_flight_information,
      search_calendar_events, get_day_calendar_events, reserve_hotel, reserve_restaurant,
      reserve_car_rental, send_email, create_calendar_event, cancel_calendar_event]
